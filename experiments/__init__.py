"""The shipped recipes, as <model>/cfgs/<name>.yaml."""
