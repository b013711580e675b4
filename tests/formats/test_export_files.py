"""What an exported file promises besides its predictions, and what is refused."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from helpers import random_parameters, run_python

import brisknet
from brisknet.data.column_source import Source
from brisknet.data.decoding import Classes, Regression
from brisknet.data.encoding import ByColumn, Unchanged
from brisknet.data.primitives import Missing, OneHot, Squashed, Standardised, Words
from brisknet.errors import BrisknetError
from brisknet.formats.exporting import write
from brisknet.model.model import Model
from brisknet.model.network import Net, perceptron

MANUAL = Path(__file__).parents[2] / "docs" / "export.md"
COMPILERS = {"c": ["gcc", "-std=c99"], "c++": ["g++"]}
SUFFIXES = [".onnx", ".h"]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def linear(encoding, decoding=None, seed=0):
    decoding = decoding or Regression(1)
    topology = perceptron([encoding.width, decoding.width], "relu", "identity")
    return Model(encoding, (Net(topology, random_parameters(topology, seed)),), decoding)


def compile_files(language, *arguments):
    compiler = COMPILERS[language]
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    return subprocess.run([*compiler, *strict, *arguments, "-lm"], capture_output=True, text=True)


def output_of(language, *sources):
    compiled = compile_files(language, *sources, "-o", "program")
    assert compiled.returncode == 0, compiled.stderr
    return subprocess.check_output(["./program"], text=True)


def test_the_manuals_examples(capsys):
    examples = re.findall(r"```(\w+)\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    exec("\n".join(code for language, code in examples if language == "python"), {})
    assert capsys.readouterr().out == "apple\n"
    Path("main.c").write_text(dict(examples)["c"])
    assert output_of("c", "main.c") == "apple\n"


def test_from_the_command_line_with_a_mark_for_missing(cli):
    sizes = np.resize([1.5, 2, 4, -999, 7], 60)
    pd.DataFrame({"size": sizes, "y": np.abs(sizes) ** 0.5 - 9}).to_csv("data.csv", index=False)
    cli("train data.csv --target y --missing -999 --model mlp --hidden 4 --epochs 5 -o a.model")
    assert "Wrote a.ONNX" in cli("export a.model a.ONNX").err
    rows = np.array([[-999], [np.nan], [2]])
    (actual,) = onnxruntime.InferenceSession("a.ONNX").run(["prediction"], {"X": rows})
    np.testing.assert_allclose(actual, brisknet.load("a.model").predict(rows), 1e-5)
    assert actual[0] == actual[1] != actual[2]
    assert ".net or .onnx or .h" in cli("export a.model a.c", status=2).err


def test_the_onnx_file_describes_itself():
    classes = Classes(np.array(["a", "b", "c"]), 3, ("kind",))
    write(Path("a.onnx"), linear(Unchanged(2, ("height", "width")), classes))
    file = onnx.load("a.onnx")
    assert file.ir_version == 8
    assert [(each.domain, each.version) for each in file.opset_import] == [("", 17)]
    assert [each.name for each in file.graph.output] == ["label", "probabilities"]
    assert {each.key: json.loads(each.value) for each in file.metadata_props} == {
        "columns": ["height", "width"],
        "classes": ["a", "b", "c"],
        "targets": ["kind"],
    }


def test_a_column_gives_way_to_an_output_of_its_name():
    names = ["prediction", "prediction_", "", "label"]
    sources = tuple(Source(name, "categorical") for name in names)
    write(Path("a.onnx"), linear(ByColumn(sources, tuple(OneHot(name, ("a",)) for name in names))))
    inputs = onnxruntime.InferenceSession("a.onnx").get_inputs()
    assert [each.name for each in inputs] == ["prediction__", "prediction_", "_", "label"]


def test_more_numeric_columns_need_no_more_nodes():
    def nodes(columns):
        sources = tuple(Source(str(place), missing=("-9",)) for place in range(columns))
        pairs = [
            (Squashed(each.name, at, at + 1), Missing(each.name)) for at, each in enumerate(sources)
        ]
        write(Path("a.onnx"), linear(ByColumn(sources, sum(pairs, ()))))
        return len(onnx.load("a.onnx").graph.node)

    assert nodes(300) == nodes(3) < 40


@pytest.mark.parametrize("language", COMPILERS)
def test_several_models_in_one_program_of_two_files(language):
    prefixes = {"Été *-1": "ete_1", "2nd??": "model_2nd", "模型": "model", "int": "int"}
    includes, calls, expected = [], [], []
    for seed, (stem, prefix) in enumerate(prefixes.items()):
        model = linear(Unchanged(1), seed=seed)
        write(Path(f"{stem}.h"), model)
        Path(f"{stem}.h").rename(f"{seed}.h")
        includes += [f'#include "{seed}.h"'] * 2
        calls.append(f'{prefix}_predict(&x, &y); printf("%f ", y);')
        expected.append(sum(each.item() for each in model.members[0].parameters.values()))
    main = ["#include <stdio.h>", "int main(void) { float x = 1, y;", *calls, "return 0; }"]
    Path("main.c").write_text("\n".join([*includes, *main, ""]))
    Path("unused.c").write_text("\n".join([*includes, ""]))
    actual = output_of(language, "main.c", "unused.c").split()
    np.testing.assert_allclose(np.array(actual, float), expected, atol=1e-5)


def test_two_models_of_one_prefix_do_not_pass_for_one():
    for seed, name in enumerate(["a-b.h", "a_b.h"]):
        write(Path(name), linear(Unchanged(1), seed=seed))
    Path("main.c").write_text('#include "a-b.h"\n#include "a_b.h"\n')
    assert "redefinition" in compile_files("c", "-fsyntax-only", "main.c").stderr


def test_the_header_allocates_nothing_and_has_one_static_variable():
    sources = (Source("size"), Source("colour", "categorical"))
    encoding = ByColumn(sources, (Squashed("size", 1, 2), OneHot("colour", ("blue", "red"))))
    write(Path("a.h"), linear(encoding, Classes(np.array(["no", "yes"]), 1)))
    text = Path("a.h").read_text()
    assert re.findall(r"(?m)^(?:static (?!const|inline)|A_STATIC ).*", text) == [
        "A_STATIC struct {"
    ]
    assert "alloc" not in text and not re.search(r"static const char \*(?!const)", text)
    assert "A_WORK 6\n" in text and "24 bytes" in text


def test_threads_predict_at_once():
    topology = perceptron([1, 300, 300, 1], "tanh", "identity")
    write(
        Path("a.h"),
        Model(Unchanged(1), (Net(topology, random_parameters(topology, 0)),), Regression(1)),
    )
    Path("main.cpp").write_text("""
        #include <cstdio>
        #include <thread>
        #include "a.h"
        static int changes(float x) {
            float first, again, work[A_WORK];
            int count = a_predict_in(&x, &first, work);
            for (int i = 0; i < 300; i++) count += a_predict(&x, &again) || again != first;
            return count;
        }
        int main() {
            int theirs = 0;
            std::thread other([&] { theirs = changes(1); });
            const int ours = changes(-1);
            other.join();
            std::printf("%d", ours + theirs);
        }
    """)
    assert output_of("c++", "-pthread", "main.cpp") == "0"


@pytest.mark.parametrize(
    ("source", "mean", "decoding", "fits"),
    [
        (Source("at"), 2020, Regression(1, 1000, 2), True),
        (Source("at"), 1.7e9, Regression(1), False),
        (Source("at", "date"), 0, Regression(1), False),
        (Source("at", missing=("99999999",)), 0, Regression(1), False),
        (Source("at"), 0, Regression(1, 5e8, 20), False),
    ],
)
def test_floats_are_taken_unless_a_column_needs_doubles(source, mean, decoding, fits):
    write(Path("a.h"), linear(ByColumn((source,), (Standardised("at", mean, 170),)), decoding))
    assert ("a_predictf" in Path("a.h").read_text()) == fits
    main = 'const double x = 1900; double y; a_predict(&x, &y); printf("%f ", y);'
    main += 'const float u = 1900; float v; a_predictf(&u, &v); printf("%f", v);' * fits
    Path("main.c").write_text(f'#include <stdio.h>\n#include "a.h"\nint main(void) {{ {main} }}\n')
    results = np.array(output_of("c", "main.c").split(), float)
    np.testing.assert_allclose(results, [results[0]] * (1 + fits), 1e-6)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_free_text_is_refused_by_name_and_the_old_file_stays(suffix):
    path = Path(f"a{suffix}")
    path.write_text("earlier")
    encoding = ByColumn((Source("review", "text"),), (Words("review", ("good", "bad")),))
    with pytest.raises(BrisknetError, match=r"column 'review'.*--drop.*drop=\['review'\]"):
        write(path, linear(encoding))
    assert {each: each.read_text() for each in Path().iterdir()} == {path: "earlier"}


@pytest.mark.parametrize(("suffix", "message"), [(".onnx", "2 GB"), (".h", "50,000,000")])
def test_a_huge_model_is_refused_before_its_weights_are_read(suffix, message):
    hollow = Net(perceptron([20_000, 10_000, 1], "relu", "identity"), {})
    with pytest.raises(BrisknetError, match=message):
        write(Path(f"a{suffix}"), Model(Unchanged(20_000), (hollow,) * 3, Regression(1)))


def test_fann_refuses_numbers_that_float32_would_blur():
    def export(mean, decoding):
        write(Path("a.net"), linear(ByColumn.scaling((Standardised("at", mean, 170),)), decoding))

    export(2020, Regression(1, 1000, 2))
    with pytest.raises(BrisknetError, match="column 'at' varies by about 170 around 1700000000"):
        export(1.7e9, Regression(1))
    with pytest.raises(BrisknetError, match="target 'meter' varies by about 20 around 500000000"):
        export(0, Regression(1, 5e8, 20, ("meter",)))


def test_c_refuses_a_label_that_it_would_cut_short():
    with pytest.raises(BrisknetError, match=r"'a\\x00b' holds a NUL"):
        write(Path("a.h"), linear(Unchanged(1), Classes(np.array(["a", "a\0b"], object), 1)))


def test_without_onnx_one_line_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(BrisknetError, match=r'pip install "\.\[onnx\]" in your clone'):
        write(Path("a.onnx"), linear(Unchanged(1)))


def test_onnx_is_imported_only_to_write_it():
    script = "import sys, brisknet.formats.exporting; print('onnx' in sys.modules)"
    assert run_python(script) == "False"
