"""R-FCN (Dai, Li, He and Sun, 2016)."""
