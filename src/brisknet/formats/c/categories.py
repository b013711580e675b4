"""Finding a text's category in a C header, in any spelling that `predict` takes.

The header reduces the text to its `category_key`, with a table for the characters beyond ASCII that
the column's categories have, and looks that up by bisection.
"""

from brisknet.formats.c.source import CHeader
from brisknet.formats.portable import CategoricalInput, utf8, writings

_SEARCH_PARAMETERS = (
    "const char *text, const char *const *known, const size_t *codes, size_t count, "
    "size_t otherwise"
)
_SEARCH = r"""
const char *const spaces = " \t\n\v\f\r";
size_t low = 0, length;
if (!text) return 0;
text += strspn(text, spaces);
length = strlen(text);
while (length && strchr(spaces, text[length - 1])) length--;
while (low < count) {
    const size_t middle = low + (count - low) / 2;
    const int order = strncmp(known[middle], text, length);
    if (order == 0 && known[middle][length] == 0) return codes[middle];
    if (order < 0) low = middle + 1;
    else count = middle;
}
return otherwise;
""".strip().splitlines()
_KEY_PARAMETERS = "const char *text, const char *const *pairs, size_t count, char *key, size_t size"
_KEY = r"""
const char *const digits = "0123456789";
size_t length = 0, point;
while (text && *text) {
    char plain[2] = {0, 0};
    const char *part = plain;
    size_t used = 1;
    if (!strchr(" \t\n\v\f\r\034\035\036\037", *text))
        plain[0] = (char)(*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text);
    for (size_t i = 0; i < count && used == 1 && ((text[0] | text[1]) & 0x80); i += 2) {
        if (strncmp(text, pairs[i], strlen(pairs[i])) != 0) continue;
        used = strlen(pairs[i]);
        part = pairs[i + 1];
    }
    for (text += used; *part; part++) {
        if (length == 1 && key[0] == '0' && strchr(digits, *part)) length = 0;
        if (length + 1 < size) key[length++] = *part;
        else if (*part != '0') return "";
    }
}
key[length] = 0;
point = key[0] == '-';
if (!strspn(key + point, digits)) return key;
point += strspn(key + point, digits);
if (key[point] != '.' || point + 1 + strspn(key + point + 1, digits) != length) return key;
while (key[length - 1] == '0') length--;
key[length - 1 == point ? point : length] = 0;
return key;
""".strip().splitlines()


def category_code(header: CHeader, categories: CategoricalInput, text: str, scratch: str) -> str:
    """Spell the code of a text, 0 if missing or unseen. `scratch` has room for `key_bytes`."""
    code = "0"
    if keys := categories.by_key():
        pairs = [utf8(each) for pair in _replacements(list(keys)) for each in pair]
        arguments = f"{header.strings('letters', pairs)}, {len(pairs)}"
        key = header.function("key", "const char *", _KEY_PARAMETERS, _KEY)
        reduced = f"{key}({text}, {arguments}, {scratch}, {key_bytes(categories)})"
        code = _looked_up(header, reduced, keys, code)
    if spellings := categories.by_spelling():
        code = _looked_up(header, text, spellings, code)
    return code


def key_bytes(categories: CategoricalInput) -> int:
    """Give the room for a key: the longest, a byte that tells a longer one from it, and a NUL."""
    return max((len(utf8(key)) for key in categories.by_key()), default=0) + 2


def _looked_up(header: CHeader, text: str, known: dict[str, int], otherwise: str) -> str:
    texts, codes = zip(*sorted((utf8(each), code) for each, code in known.items()))
    tables = (
        header.strings("categories", texts),
        header.array("codes", "size_t", map(str, codes)),
    )
    search = header.function("search", "size_t", _SEARCH_PARAMETERS, _SEARCH)
    return f"{search}({text}, {', '.join(tables)}, {len(codes)}, {otherwise})"


def _replacements(keys: list[str]) -> list[tuple[str, str]]:
    """Pair what is not ASCII with the part of these keys that it becomes, longest first."""
    letters = set("".join(keys))
    fitting = (each for each in writings() if letters.issuperset(each))
    pairs = [(form, each) for each in fitting for form in writings()[each] if not form.isascii()]
    return sorted(pairs, key=lambda pair: (-len(pair[0]), pair))
