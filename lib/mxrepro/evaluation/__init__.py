"""One evaluator a protocol. Each scores arrays; `dataset` reads the files."""
