"""Settings as text for messages. Jobs use this without importing the config's model."""

import json


def flow(entries: dict[str, str]) -> str:
    """Spell a mapping as YAML that can be pasted into a config."""

    def word(text: str) -> str:
        is_plain = text.isascii() and text.isidentifier() and text.lower() not in ("null", "true", "false")
        return text if is_plain else json.dumps(text, ensure_ascii=False)

    return "{" + ", ".join(f"{word(key)}: {word(value)}" for key, value in entries.items()) + "}"
