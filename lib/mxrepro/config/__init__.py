"""Settings: a model's defaults, then a YAML recipe, then overrides."""

from mxrepro.config.loading import Overrides, config_from_settings, dump_config, load_config

__all__ = ["Overrides", "config_from_settings", "dump_config", "load_config"]
