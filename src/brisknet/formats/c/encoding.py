"""The statements that turn `numbers` and `texts` into the network's `inputs`."""

from brisknet.data.primitives import Coded
from brisknet.formats.c.formulas import elementwise
from brisknet.formats.c.header import Header, Lines, loop, offset
from brisknet.formats.portable.blocks import Block
from brisknet.formats.portable.inputs import Categories, Inputs
from brisknet.formats.portable.tracing import Variable

_SEARCH_PARAMETERS = "const char *text, const char *const *known, const size_t *codes, size_t count"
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
return 0;
""".strip().splitlines()


def encode(header: Header, inputs: Inputs) -> Lines:
    numbers = [line for block in inputs.blocks for line in _numbers(header, block)]
    return numbers + [line for each in inputs.categories for line in _categories(header, each)]


def _numbers(header: Header, block: Block) -> Lines:
    value = Variable(f"numbers[{header.index('columns', block.columns)}]")
    statement = f"inputs[{header.index('positions', block.positions)}] = (float){{}};"
    return elementwise(len(block.columns), statement, block.traced(value, header.stored), "double")


def _categories(header: Header, categories: Categories) -> Lines:
    spellings, codes = zip(*sorted(categories.codes().items()))
    known = header.strings("categories", spellings)
    numbers = header.array("codes", "const size_t", map(str, codes))
    search = header.function("search", "size_t", _SEARCH_PARAMETERS, _SEARCH)
    code = f"{search}(texts[{categories.column}], {known}, {numbers}, {len(codes)})"
    if isinstance(categories.primitive, Coded):
        return [f"inputs[{categories.position}] = (float){code};"]
    body = loop("count", ["inputs[i] = i + 1 == code ? 1.0f : 0.0f;"])
    indicate = header.function("indicate", "void", "float *inputs, size_t count, size_t code", body)
    start = offset("inputs", categories.position)
    return [f"{indicate}({start}, {categories.primitive.width}, {code});"]
