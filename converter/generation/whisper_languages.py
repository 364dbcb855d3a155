"""The English names of Whisper's languages, in the order of their tokens."""

_NAMES = """
    english chinese german spanish russian korean french japanese portuguese turkish polish
    catalan dutch arabic swedish italian indonesian hindi finnish vietnamese hebrew ukrainian
    greek malay czech romanian danish hungarian tamil norwegian thai urdu croatian bulgarian
    lithuanian latin maori malayalam welsh slovak telugu persian latvian bengali serbian
    azerbaijani slovenian kannada estonian macedonian breton basque icelandic armenian nepali
    mongolian bosnian kazakh albanian swahili galician marathi punjabi sinhala khmer shona
    yoruba somali afrikaans occitan georgian belarusian tajik sindhi gujarati amharic yiddish
    lao uzbek faroese haitian_creole pashto turkmen nynorsk maltese sanskrit luxembourgish
    myanmar tibetan tagalog malagasy assamese tatar hawaiian lingala hausa bashkir javanese
    sundanese cantonese
"""
LANGUAGE_NAMES = tuple(name.replace("_", " ") for name in _NAMES.split())
OTHER_NAMES = {
    "castilian": "es",
    "flemish": "nl",
    "haitian": "ht",
    "letzeburgesch": "lb",
    "mandarin": "zh",
    "moldavian": "ro",
    "moldovan": "ro",
    "panjabi": "pa",
    "pushto": "ps",
    "sinhalese": "si",
    "valencian": "ca",
    "burmese": "my",
}
"""With their codes."""
