"""The settings of one recipe: those of its model, and of the registered classes that it names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mxrepro.config.schema import Setting, read_schema, schemas
from mxrepro.errors import ConfigError
from mxrepro.registry import USER_READERS, USER_SYMBOLS, model_of

CUSTOM = "custom."
_TYPES = {bool: "bool", int: "int", float: "float", str: "text"}


def custom_settings(cls: Any) -> dict[str, Setting]:
    """Return the settings that a class declares in its `custom`, by dotted key.

    A plain default gives the type. Weights are taken to depend on it, which is the safe guess.
    """
    settings = {}
    for name, default in getattr(cls, "custom", {}).items():
        setting = default
        if not isinstance(default, Setting):
            setting = Setting(default, _TYPES.get(type(default), "any"), max=1e300, baked=True)
        try:
            setting.convert(setting.default)
        except ValueError as error:
            raise ConfigError(
                f"{cls.__name__}: custom[{name!r}] is {setting.default!r:.80}; {error}"
            ) from error
        settings[f"{CUSTOM}{name}"] = setting
    return settings


def schema_of(values: Mapping[str, Any]) -> Mapping[str, Setting]:
    """Return the settings that go with a recipe's values, whose `symbol` must be known."""
    symbol = str(values["symbol"])
    user_symbol = USER_SYMBOLS.get(symbol.lower())
    user_reader = USER_READERS.get(str(values.get("dataset.dataset")).lower())
    model = model_of(symbol) or ""
    if not (user_symbol or USER_READERS):
        return schemas()[model]

    if model in schemas():
        schema = dict(schemas()[model])
    else:
        assert user_symbol
        schema = read_schema(user_symbol.cls.settings_files, [symbol])
        kinds = list(user_symbol.cls.data_formats)  # `register` refuses a model that has none.
        setting = schema["dataset.dataset"]
        schema["dataset.dataset"] = replace(setting, default=kinds[0], choices=kinds)
    if user_symbol:
        name = user_symbol.cls.__name__
        schema["symbol"] = replace(schema["symbol"], default=name, choices=[name])
    formats = schema["dataset.dataset"]
    own_formats = [reader.__name__ for reader in USER_READERS.values()]
    schema["dataset.dataset"] = replace(formats, choices=[*formats.choices, *own_formats])

    classes = filter(None, [user_symbol and user_symbol.cls, user_reader])
    for cls in classes:
        if not hasattr(cls, "custom"):  # A class that declares nothing takes any key.
            keys = (key for key in values if key.startswith(CUSTOM))
            schema = dict.fromkeys(keys, Setting(None, "any", baked=True)) | schema
        schema |= custom_settings(cls)
    return schema
