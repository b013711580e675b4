"""The page, in headless Chromium, against a real server."""

import io
import json
import re
import shutil
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from series_tables import last_steps, shops
from serving import ENDLESS, PATIENCE, serving, until
from sklearn.base import is_classifier

from brisknet.config.declaring import declared_in
from brisknet.config.settings import CascadeSettings, MLPSettings
from brisknet.errors import BrisknetWarning

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 844}
QUICK = {"model": "mlp", "epochs": 20, "validation": 0.2, "seed": 1}
UNUSED_FEATURES = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess"
"""For each window, Chromium would load pages of its own, and start a process to spare."""
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="needs chromium"), pytest.mark.slow]
expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", f"--disable-features={UNUSED_FEATURES}"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page") / "store"
    with serving(folder, "--workers", 2, "--max-upload", 1, is_warm=True) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


@contextmanager
def watched(browser, server, excused=None):
    """A tab that must ask nobody else, and log no error but those that are excused.

    Drawing the animations without a GPU would take the cores from the jobs that they wait for.
    """
    errors, addresses = [], []
    with browser.new_context(viewport=DESKTOP, reduced_motion="reduce") as context:
        page = context.new_page()
        page.set_default_timeout(1000 * PATIENCE)
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", lambda request: addresses.append(request.url))
        yield page
    assert [each for each in errors if not (excused and re.search(excused, each))] == []
    assert all(each.removeprefix("blob:").startswith(f"{server.url}/") for each in addresses)
    assert not any(server.token in each for each in addresses)


@pytest.fixture
def page(browser, server):
    with watched(browser, server) as page:
        page.goto(server.link)
        yield page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def state(page):
    return page.locator("main header [role=status]")


def drop(target, name, text):
    script = """([name, text]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([text], name));
        return transfer;
    }"""
    transfer = target.page.evaluate_handle(script, [name, text])
    target.dispatch_event("drop", {"dataTransfer": transfer})


def downloaded(page, action):
    with page.expect_download() as waiting:
        action()
    return waiting.value.suggested_filename, Path(waiting.value.path())


def assert_fits_a_phone(page):
    page.set_viewport_size(PHONE)
    until(lambda: page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], 60)
    for menu in page.get_by_label(re.compile("^Read .* as$")).all():
        assert (box := menu.bounding_box()) is None or box["x"] + box["width"] < PHONE["width"]
    page.set_viewport_size(DESKTOP)


def test_from_a_dropped_file_to_predictions(page, server, flowers):
    page.emulate_media(reduced_motion="no-preference")
    drop(page.locator("body"), "flowers.csv", flowers.read_text())
    expect(card(page, "Columns")).to_contain_text("150 rows · 5 columns")
    expect(page.get_by_role("row", name="Predict size")).to_contain_text("numeric")
    expect(page.get_by_role("radio", name="Predict kind")).to_be_checked()
    page.get_by_label("Use size").uncheck()
    page.get_by_label("Read breadth as").select_option("categories")
    page.get_by_role("radio", name="Cascade").check()
    page.get_by_label("Most units").fill("2")
    page.get_by_label("unseen data").set_input_files(flowers)
    expect(button(page, "Remove")).to_be_visible()
    assert_fits_a_phone(page)
    button(page, "Train").click()

    expect(state(page)).to_have_text("finished")
    job = server.client.jobs()[0]
    options = job.status()["options"]
    assert (options["drop"], options["categorical"]) == (["size"], ["breadth"])
    expect(page.locator(".tile").first).to_contain_text(f"{job.result['test']['accuracy']:.2%}")
    expect(page.locator(".cascade .unit")).to_have_count(job.result["units"])
    expect(card(page, "Confusion matrix")).to_contain_text("150 rows of flowers.csv")
    matrix = job.result["test"]["confusion"]["matrix"]
    cells = page.locator(".confusion tbody td:not(.recall)")
    expect(cells).to_have_text([str(each) for row in matrix for each in row])
    assert_fits_a_phone(page)

    name, path = downloaded(page, button(page, "Download model").click)
    assert name == "flowers.model"
    assert path.read_bytes() == server.ask("GET", f"/jobs/{job.id}/model").content
    assert "flowers_predict" in downloaded(page, button(page, "C header").click)[1].read_text()
    expect(page.get_by_text("flowers.h takes")).to_contain_text("kB of flash")
    assert "flowers_logits" in downloaded(page, button(page, "C in int8").click)[1].read_text()
    expect(page.get_by_text("flowers.h takes")).to_contain_text("int8 agrees with float for")
    page.get_by_label("probability").check()
    _, path = downloaded(page, lambda: page.get_by_label("Drop new data").set_input_files(flowers))
    assert pd.read_csv(path).shape == (150, 4)


def unlike_files():
    """Files on which a guess at the columns or the task, made without the job, goes wrong."""
    random = np.random.default_rng(0)
    x, kind = random.normal(size=60).round(2), np.array(["spam", "ham"] * 30)
    notes = [f"message {n} of the day looks like {each} to me" for n, each in enumerate(kind)]
    grades = pd.array([None if n % 9 == 0 else n % 4 for n in range(60)])
    days = pd.date_range("2024-01-01", periods=60)
    tables = {
        "leaking note": {"x": x, "note": notes, "kind": kind},
        "counter": {"step": range(60), "same": 1, "x": x, "size": 2.5 * x},
        "target with blanks": {"x": x, "day": days, "id": range(60), "class": grades},
        "codes": {"x": x, "code": [f"A{n}" for n in range(60)], "town": kind, "n": range(60)},
    }
    files = {f"{name}.csv": pd.DataFrame(it).to_csv(index=False) for name, it in tables.items()}
    pairs = "".join(f"{each} {n % 7}\n{n % 2} {n % 3 / 2}\n" for n, each in enumerate(x))
    sparse = "".join(f"{n % 2} {1 + n % 9}:1 {20 + n}:{each}\n" for n, each in enumerate(x))
    return files | {"robot.train": f"60 2 2\n{pairs}", "sparse.libsvm": sparse}


def test_the_preview_is_what_the_job_then_does(page, server):
    shown = {}
    for name, text in unlike_files().items():
        page.goto(f"{server.url}/#/")
        drop(page.locator(".drop-zone").first, name, text)
        expect(card(page, "Columns")).to_contain_text(name)
        page.get_by_label("Networks", exact=True).fill("1")
        page.get_by_label("Epochs").fill("1")
        page.get_by_label("Epochs").blur()
        expect(page.locator(".stale")).to_have_count(0)
        rows = page.locator(".columns tbody tr").evaluate_all(
            """rows => rows.map(row => [
                row.cells[2].innerText,
                row.querySelector(".badge").innerText,
                row.querySelector("[type=checkbox]").checked,
            ])"""
        )
        task = page.locator("[name=task] option").first.text_content()
        remarks = page.locator(".remark").all_text_contents()
        button(page, "Train").click()
        expect(page).to_have_url(re.compile("#/jobs/"))
        shown[name] = server.client.jobs()[0], rows, task, remarks

    for name, (job, rows, task, remarks) in shown.items():
        result, model = job.wait().result, job.model()
        kinds = {column: holds for column, holds, _ in rows if holds != "target"}
        used = {column: holds for holds, own in result["inputs"].items() for column in own}
        assert kinds == used or name == "sparse.libsvm", name  # whose inputs have no columns
        assert all(is_ticked == (it not in ("target", "ignored")) for _, it, is_ticked in rows)
        assert task == f"{'classification' if is_classifier(model) else 'regression'} (detected)"
        assert remarks == [each for each in result["remarks"] if "baseline" not in each], name
    assert ["note", "text", True] in shown["leaking note.csv"][1]
    assert ["step", "numeric", True] in shown["counter.csv"][1]
    assert shown["target with blanks.csv"][2] == "classification (detected)"


def test_an_archive_is_looked_into(browser, server, tmp_path):
    with zipfile.ZipFile(tmp_path / "pets.zip", "w") as archive:
        for part, count in ("train", 3), ("test", 1):
            for name in (f"{kind}/{n}" for kind in ("cat", "dog") for n in range(count)):
                suffix, format = ("tif", "tiff") if "dog" in name else ("png", "png")
                Image.new("L", (16, 16), 9).save(picture := io.BytesIO(), format)
                archive.writestr(f"all/pets/{part}/{name}.{suffix}", picture.getvalue())
    with zipfile.ZipFile(tmp_path / "tables.zip", "w") as archive:
        for name in "train.csv", "test.csv":
            archive.writestr(name, "a,b\n1,2\n")
    with watched(browser, server, excused="status of 422") as page:
        page.goto(server.link)
        page.get_by_label("Drop a CSV").set_input_files(tmp_path / "pets.zip")
        expect(page.locator(".classes li")).to_have_text(
            ["cat (3)", "dog (3)", "cat (1)", "dog (1)"]
        )
        expect(page.locator(".verdict")).to_contain_text("into 2 classes, from 6 images")
        page.get_by_label("Drop a CSV").set_input_files(tmp_path / "tables.zip")
        expect(page.get_by_role("alert")).to_contain_text("holds 2 tables")
        expect(button(page, "Train")).to_be_hidden()


def test_a_convolutional_network_of_series_is_started(page):
    lines = (
        f"{','.join(str(step * kind % 7) for step in range(20))}:{kind}" for kind in [1, 3] * 10
    )
    drop(page.locator("body"), "waves.ts", "@classLabel true 1 3\n@data\n" + "\n".join(lines))
    expect(page.get_by_role("radio", name="DS-CNN")).to_be_visible()
    page.get_by_role("radio", name="Conv1D").check()
    page.get_by_label("Epochs").fill("3")
    page.get_by_label("Random shifts").fill("0.2")
    button(page, "Train").click()
    header = downloaded(page, button(page, "C header").click)[1].read_text()
    assert "waves_classify_frames" in header


def test_every_column_of_a_wide_file_is_shown(page):
    names = [f"c{place}" for place in range(2500)]
    rows = [f"{f'{n % 5},' * len(names)}{'ab'[n % 2]}" for n in range(12)]
    drop(page.locator("body"), "wide.csv", "\n".join([",".join([*names, "last"]), *rows]))
    expect(page.locator(".numbered header").nth(1)).to_contain_text("2,501 columns")
    expect(page.locator(".columns .chosen th")).to_have_text("last")


def test_choices_last_and_train_waits(page, server, flowers):
    table = pd.read_csv(flowers).astype({"size": object})
    table.loc[[3, 4], "size"] = "-999", "unknown"
    drop(page.locator("body"), "marked.csv", text := table.to_csv(index=False))
    page.get_by_label("Use breadth").uncheck()
    page.get_by_label("Predict kind by").select_option("classification")
    page.get_by_label("Networks", exact=True).fill("1")
    page.get_by_label("Epochs").fill("1")
    page.locator(".chip [aria-pressed=true]").click()
    drop(page.locator("h1"), "stray.csv", text)
    expect(page.locator("#hint")).to_contain_text("drop it in one of the boxes")

    held = []
    page.route("**/api/files?*", lambda route: held.append(route), times=1)
    drop(page.locator(".drop-zone").first, "marked.csv", text)
    expect(button(page, "Train")).to_be_hidden()
    until(lambda: page.evaluate("1") and held).pop().continue_()
    expect(button(page, "Train")).to_be_visible()
    drop(card(page, "Model"), "noted.csv", f"a,note,on,these,rows\n{text}")
    page.get_by_text("How the test file is written").click()
    card(page, "Model").get_by_label("--skip-rows").fill("1")

    page.route("**/columns", lambda route: held.append(route), times=1)
    card(page, "Columns").locator("details").evaluate("it => it.open = true")
    card(page, "Columns").get_by_label("--missing").fill("-999, unknown")
    button(page, "Train").click()
    until(lambda: page.evaluate("1") and held).pop().continue_()
    expect(state(page)).to_have_text("finished")
    status = server.client.jobs()[0].status()
    wanted = {"drop": ["breadth"], "task": "classification", "epochs": 1}
    wanted |= {"missing": ["-999", "unknown"], "test_format": ["skip_rows=1"]}
    assert status["options"].items() >= wanted.items()
    assert status["result"]["test"]["rows"] == 150


def test_predict_reads_a_file_in_its_own_way_and_shows_remarks(page, server, tmp_path):
    rows = "".join(f"{n / 7:.2f},{'abc'[n % 3]},{n / 3:.2f}\n" for n in range(60))
    (data := tmp_path / "bare.csv").write_text(f"A title\nand a date\n{rows}")
    options = {"skip_rows": 2, "no_header": True, "target": "column2", **QUICK}
    job = server.client.train(data, **options).wait()
    page.goto(f"{server.url}/#/jobs/{job.id}")
    expect(card(page, "Predict").locator("summary")).to_contain_text(": --no-header")
    (new := tmp_path / "new.csv").write_text(f"1,z,1\n{rows}")
    _, path = downloaded(page, lambda: drop(page.locator("h1"), new.name, new.read_text()))
    assert len(pd.read_csv(path)) == 61
    expect(card(page, "Predict").locator(".remark")).to_contain_text("'z'")
    with pytest.warns(BrisknetWarning, match="'z'"):
        job.predict(new, tmp_path / "predicted.csv", no_header=True)


def test_what_is_deleted_elsewhere_leaves_the_screen(browser, server, flowers):
    job = server.client.train(flowers, target="kind", **QUICK).wait()
    with watched(browser, server, excused="status of 404") as page:
        page.clock.install()
        page.goto(server.link)
        drop(page.locator("body"), "passing.csv", flowers.read_text())
        expect(page.locator(".verdict")).to_contain_text("3 classes")
        page.goto(f"{server.url}/#/jobs/{job.id}")
        expect(button(page, "Download model")).to_be_visible()
        job.delete()
        server.ask("DELETE", f"/files/{server.ask('GET', '/files').json()[-1]['id']}")
        page.clock.fast_forward(5000)
        expect(page.locator("main")).to_contain_text(f"There is no job {job.id}.")
        expect(button(page, "Download model")).to_have_count(0)
        page.get_by_role("link", name="New job").click()
        expect(page.locator("main")).not_to_contain_text("passing.csv")


def test_a_server_that_hangs_is_reported_until_it_is_back(browser, server):
    with watched(browser, server, excused="net::ERR_") as page:
        page.clock.install()
        page.goto(server.link)
        expect(card(page, "Workers")).to_contain_text("local-2")
        page.route("**/api/**", lambda route: None)
        drop(page.locator("body"), "late.csv", "a,b\n1,2\n")
        page.clock.fast_forward(7000)
        expect(away := page.locator("#away")).to_be_visible()
        page.clock.fast_forward(60_000)
        expect(page.get_by_role("alert")).to_contain_text("did not answer")
        page.unroute("**/api/**")
        page.clock.fast_forward(60_000)
        expect(away).to_be_hidden()
        expect(page.get_by_role("alert")).to_contain_text("is back. Please try that again")


def test_names_stay_text(page, flowers):
    table = pd.read_csv(flowers).set_axis(["__proto__", "a, b", "w" * 300, "</td>", MARKUP], axis=1)
    table[MARKUP] = MARKUP + table[MARKUP]
    drop(page.locator(".drop-zone"), name := f"é{MARKUP}.csv", table.to_csv(index=False))
    expect(page.locator(".columns tbody th")).to_have_text(list(table.columns))
    expect(page.locator(".chip").first).to_contain_text(name)
    expect(page.locator(":is(main, aside) img")).to_have_count(0)
    assert_fits_a_phone(page)
    page.get_by_label("Use a, b").uncheck()
    page.get_by_label("Networks", exact=True).fill("1")
    page.get_by_label("Epochs").fill("3")
    button(page, "Train").click()
    expect(names := page.locator(".confusion tbody bdi")).to_have_text(sorted(set(table[MARKUP])))
    assert names.evaluate_all("names => names.every(it => it.scrollWidth <= it.clientWidth)")
    expect(card(page, "Confusion matrix")).to_contain_text("held-out rows")
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(page.locator(".job-row").first).to_contain_text(f"tabular for {MARKUP}")
    expect(page.locator("pre")).to_contain_text(MARKUP)
    expect(page.locator(":is(main, aside) img")).to_have_count(0)
    assert_fits_a_phone(page)
    assert re.fullmatch(r"é[^<>]+\.onnx", downloaded(page, button(page, "ONNX").click)[0])


def test_refusals_give_their_reasons(browser, server):
    with watched(browser, server, excused="status of 422") as page:
        page.goto(server.link)
        alert, zone = page.get_by_role("alert"), page.locator(".drop-zone").first
        drop(zone, "large.csv", "1" * 1_500_000)
        expect(alert).to_have_text("large.csv has 1.5 MB, and the limit here is 1 MB.")
        drop(zone, "empty.csv", "")
        expect(alert).to_have_text("empty.csv is empty")

        rows = "".join(f"{n},125\t{n % 2}\n" for n in range(1, 40))
        drop(zone, "marks.csv", f"weight\tsort\n{rows}")
        expect(alert).to_contain_text("--decimal")
        card(page, "Columns").get_by_label("--decimal").select_option("Comma")
        expect(page.get_by_role("row", name="Predict weight")).to_contain_text("numeric")

        page.get_by_role("radio", name="MLP").check()
        page.get_by_label("Hidden layers").fill("20000,20000")
        button(page, "Train").click()
        expect(alert).to_contain_text("the limit here is 100,000,000")
        page.get_by_label("Hidden layers").fill("4")
        page.get_by_text("More settings").click()
        page.get_by_label("Dropout").fill("1")
        button(page, "Train").click()
        expect(alert).to_have_text("--dropout must be at least 0 and below 1, not 1")
        page.get_by_label("Dropout").clear()
        drop(card(page, "Model"), "other.csv", "height,sort\n1,0\n")
        expect(alert).to_contain_text("other.csv has no column 'weight'")
        button(page, "Remove").click()
        before = len(server.client.jobs())
        for label, value, reason in (
            ("Share for early stopping", "0.001", "too small"),  # which only the trainer finds
            ("Class weights", "neither=2", "'neither'"),
        ):
            page.get_by_label(label).fill(value)
            button(page, "Train").click()
            expect(alert).to_contain_text(reason)
            expect(button(page, "Train")).not_to_have_attribute("aria-busy", "true")
        assert len(server.client.jobs()) == before


def test_the_forms_follow_the_declarations(page, flowers):
    def menu(title):
        return page.get_by_role("combobox", name=title, exact=True).locator("option")

    drop(page.locator("body"), "flowers.csv", flowers.read_text())
    for title, family in {"MLP": MLPSettings, "Cascade": CascadeSettings}.items():
        page.get_by_role("radio", name=title).check()
        page.get_by_text("More settings").click()
        declared = declared_in(family)
        expect(menu("Solver").first).to_have_text(family.solver)
        for name in "solver", "activation":
            assert sorted(menu(name.title()).all_text_contents()) == sorted(declared[name].menu)
        expect(epochs := page.get_by_label("Epochs")).to_have_attribute(
            "placeholder", str(family.max_iter)
        )
        expect(epochs).to_have_attribute("min", "1")
        for option in filter(None, (each.setting.option for each in declared.values())):
            expect(page.locator(f".field [name={option}], .check [name={option}]")).to_have_count(1)
    assert menu("Solver").all_text_contents() == ["rprop", "quickprop"]
    page.get_by_label("Most units").focus()
    expect(card(page, "Model")).to_contain_text(declared["max_units"].setting.help)
    assert_fits_a_phone(page)


def test_weights_are_offered_and_remarks_stand_apart(page, server, flowers):
    table = pd.read_csv(flowers).assign(worth=[1, 2, 5] * 50)
    table.loc[7, "kind"] = None
    drop(page.locator("body"), "odd.csv", table.to_csv(index=False))
    page.get_by_label("Predict size").check()
    expect(page.get_by_label("Class weights")).to_be_disabled()
    page.get_by_label("Predict kind").check()
    page.get_by_label("Row weights").select_option("worth")
    expect(page.get_by_label("Use worth")).not_to_be_checked()
    page.get_by_label("Class weights").fill("balanced")
    page.get_by_label("Networks", exact=True).fill("1")
    page.get_by_label("Epochs").fill("3")
    button(page, "Train").click()

    expect(card(page, "Scores")).to_be_visible()
    status = server.client.jobs()[0].status()
    options, (remark, *others) = status["options"], status["result"]["remarks"]
    assert (options["sample_weight"], options["class_weight"]) == ("worth", ["balanced"])
    expect(card(page, "Remarks").locator(".remark")).to_have_text([remark, *others])
    expect(page.get_by_text(remark)).to_have_count(1)
    expect(page.locator("pre")).to_contain_text("Target 'kind'")


def test_the_headline_stands_beside_its_baseline(page, server, tmp_path):
    random = np.random.default_rng(0)
    noise = {"x": random.normal(size=200), "ill": np.where(np.arange(200) % 10, "no", "yes")}
    pd.DataFrame(noise).to_csv(data := tmp_path / "noise.csv", index=False)
    job = server.client.train(data, target="ill", learning_rate=0.05, **QUICK).wait()
    page.goto(f"{server.url}/#/jobs/{job.id}")
    headline = "Validation accuracy90.00%majority: 90.00%on 50 held-out rowsDoes not beat its"
    expect(page.locator(".tile").first).to_contain_text(headline)
    expect(page.locator(".tile").nth(1)).to_contain_text(f"{job.result['validation']['auc']:.4g}")
    recall = card(page, "Scores").get_by_role("row", name="Recall").get_by_role("cell")
    expect(recall).to_have_text(["0.00%", "\N{EN DASH}", "0.00%"])


def test_a_job_is_explained_and_cross_validated(page, server, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"age": random.normal(size=300), MARKUP: random.choice([MARKUP, "b"], 300)}
    )
    table["left"] = np.where(table["age"] + random.normal(size=300) > 1, "yes", "no")
    table.assign(refund=(table["left"] == "yes") * 5).to_csv(
        path := tmp_path / "it.csv", index=False
    )
    job = server.client.train(path, "left", cv=2, threshold=0.3, members=2, epochs=9, seed=0).wait()
    page.goto(f"{server.url}/#/jobs/{job.id}")
    expect(card(page, "Importance").get_by_role("row").nth(1)).to_contain_text(
        "refund possible leak"
    )
    expect(card(page, "Importance")).to_contain_text("'refund' alone predicts the target")
    accuracy = f"{job.result['cv']['scores']['accuracy']['mean']:.2%}"
    expect(card(page, "Cross-validation")).to_contain_text(accuracy)
    expect(page.locator(".tile").first).to_contain_text(accuracy)
    for title in "Effect", "ROC curve", "Precision and recall", "Calibration":
        expect(card(page, title).locator("canvas")).to_be_visible()
    card(page, "Effect").get_by_label("Column").select_option(label=MARKUP)
    expect(card(page, "Effect").get_by_role("rowheader", name=MARKUP)).to_be_visible()
    assert_fits_a_phone(page)


def test_a_lead_on_a_few_rows_is_not_called_a_failure(page, server, tmp_path):
    few = {"x": [0, 1] * 4, "ill": ["no", "yes"] * 4}
    pd.DataFrame(few).to_csv(data := tmp_path / "few.csv", index=False)
    job = server.client.train(data, target="ill", model="mlp", learning_rate=0.05, seed=0).wait()
    page.goto(f"{server.url}/#/jobs/{job.id}")
    expect(page.locator(".tile").first).to_contain_text(re.compile("100.00%.*Too few rows"))


def test_a_forecast_is_shown_in_its_own_units(page, server, tmp_path):
    sales = 500 + np.arange(120) + np.random.default_rng(0).normal(size=120)
    pd.DataFrame({"sales": sales}).to_csv(data := tmp_path / "sales.csv", index=False)
    job = server.client.train(data, target="sales", lags=4, epochs=2, seed=0).wait()
    review = server.ask("GET", f"/jobs/{job.id}/review").json()
    np.testing.assert_allclose(review["actual"], sales[-review["rows"] :], rtol=1e-5)
    page.goto(f"{server.url}/#/jobs/{job.id}")
    scores = job.result["validation"]
    beside = f"RMSE{scores['rmse']:.4g}seasonal naive: {scores['baseline']['rmse']:.4g}"
    expect(page.locator(".tiles")).to_contain_text(beside)
    expect(
        page.get_by_role("img", name="residual against predicted sales", exact=True)
    ).to_be_visible()
    expect(page.locator(".tiles, .curves").get_by_text("R²")).to_have_count(0)


def test_a_forecaster_is_started_drawn_and_given_its_future(page, server, tmp_path):
    table = shops(2, 63)[0][["unique_id", "ds", "y", "promotion"]].replace("s1", MARKUP)
    past, following = last_steps(table, 7)
    past.to_csv(data := tmp_path / "shops.csv", index=False)
    following.drop(columns="y").to_csv(future := tmp_path / "planned.csv", index=False)
    page.locator("input[type=file]").first.set_input_files(data)
    expect(page.get_by_role("radio", name="Forecaster")).to_be_checked()
    page.get_by_text("More settings").click()
    for name, value in {"members": "1", "epochs": "2", "known": "promotion"}.items():
        page.locator(f"input[name={name}]").fill(value)
    page.get_by_label("Columns known ahead").blur()
    expect(page.get_by_role("row", name="promotion")).to_contain_text("known ahead")
    expect(page.locator(".verdict")).to_contain_text("Forecast of y, from 112 rows")
    page.get_by_role("button", name="Train", exact=True).click()
    card = page.get_by_role("region", name="Forecast")
    expect(card.get_by_role("img", name="y against ds")).to_be_visible()
    expect(card).to_contain_text(re.compile("of held-out steps.*with 80% and 95% intervals"))
    card.get_by_label("Series").select_option(MARKUP)
    expect(page.locator(".tile").first).to_contain_text(re.compile("MASE.*seasonal naive"))
    page.get_by_role("region", name="Predict").locator("input[type=file]").first.set_input_files(
        future
    )
    with page.expect_download() as made:
        page.get_by_role("button", name="Forecast the series in shops.csv").click()
    ahead = pd.read_csv(made.value.path(), parse_dates=["ds"])
    assert len(ahead.merge(following)) == len(ahead) == 14


def test_a_job_that_the_first_release_stored_is_shown(page):
    stored = Path(__file__).parents[1] / "stored/1"
    kept = json.loads((stored / "server.json").read_text())
    job = {"id": 1, "name": "classes.csv", "state": "finished", "kind": "train", "options": {}}
    answers = iter([kept["events"], []])
    page.route(
        "**/api/jobs/1/events*",
        lambda route: route.fulfill(
            json={"job": job | {"result": kept["result"]}, "events": next(answers)}
        ),
    )
    page.route("**/api/jobs/1", lambda route: route.fulfill(json=job))
    page.route("**/review", lambda route: route.fulfill(path=stored / "server/jobs/1/review.json"))
    page.evaluate("location.hash = '#/jobs/1'")
    expect(page.locator(".tile").first).to_contain_text("26.25%on 80 training rowsNothing was held")
    expect(page.locator(".confusion tbody td").first).to_have_text("10")


def test_only_scores_of_the_same_rows_compete(page, server, flowers):
    jobs = [
        server.client.train(flowers, target="size", hidden=hidden, **QUICK | {"seed": hidden})
        for hidden in (2, 50)
    ]
    other = server.client.train(flowers, target="size", hold_out=0.5, **QUICK)
    page.goto(f"{server.url}/#/compare/{jobs[0].id},{other.id}")
    expect(card(page, "Side by side")).to_contain_text("none is marked as best")
    expect(page.locator(".best")).to_have_count(0)
    page.goto(f"{server.url}/#/jobs/{jobs[0].id}")
    expect(card(page, "Residuals")).to_contain_text("held-out rows")
    expect(page.get_by_role("img", name="residual against predicted size")).to_be_visible()
    scores = [each.wait().result["validation"]["rmse"] for each in jobs]
    for job in jobs:
        page.get_by_label(f"Compare job {job.id}", exact=True).check()
    button(page, "Compare 2 jobs").press("Enter")
    row = page.get_by_role("row", name="Validation RMSE")
    expect(row.get_by_role("cell")).to_have_text([f"{each:.4g}" for each in scores])
    expect(row.locator(".best")).to_have_text(f"{min(scores):.4g}")
    expect(page.get_by_role("row", name="Training RMSE").locator("td:not(.best)")).to_have_count(2)
    page.get_by_label("Curves against").select_option("seconds")
    page.get_by_role("img", name="loss against seconds").hover()
    expect(card(page, "Training loss").locator(".tooltip")).to_contain_text("mlp")
    assert_fits_a_phone(page)


def test_every_kind_of_model_is_compared_by_speed(page, server, flowers):
    kinds = QUICK, {"model": "cascade", "max_units": 2}, {"members": 1, "epochs": 3}
    jobs = [server.client.train(flowers, target="size", **each).wait() for each in kinds]
    page.goto(server.url)
    for job in jobs:
        page.get_by_label(f"Compare job {job.id}", exact=True).check()
    button(page, "Compare 3 jobs").click()
    speeds = page.get_by_role("row", name="MCUPS").get_by_role("cell")
    expect(speeds).to_have_text([re.compile(r"\d")] * 3)


def test_a_sweep_and_images_from_elsewhere(page, server, flowers, digits, tmp_path):
    for number, (image, label) in enumerate(zip(digits[0][:20], digits[1][:20])):
        (folder := tmp_path / f"class {label % 2}").mkdir(exist_ok=True)
        Image.fromarray(np.uint8(255 * image.reshape(8, 8))).save(folder / f"{number}.png")
    sweep = server.client.sweep(flowers, target="kind", test=flowers, vary="hidden=2/9", **QUICK)
    diverging = {"solver": "sgd", "vary": "learning-rate=1e20/1e30"}
    wild = server.client.sweep(flowers, target="size", **diverging, **QUICK)
    images = server.client.train(tmp_path, image_size=16, epochs=1)
    page.goto(f"{server.url}/#/jobs/{sweep.id}")
    expect(card(page, "Trials").locator("tbody tr")).to_have_count(2)
    assert len(pd.read_csv(downloaded(page, button(page, "Trials as CSV").click)[1])) == 2
    assert_fits_a_phone(page)
    page.goto(f"{server.url}/#/compare/{sweep.id},{images.id}")
    expect(page.get_by_role("row", name="Scored on")).to_contain_text("150 rows of flowers.csv")
    expect(page.get_by_role("row", name="Test accuracy")).to_be_visible()
    page.goto(f"{server.url}/#/jobs/{images.id}")
    expect(page.locator(".confusion tbody th")).to_have_text(["class 0", "class 1"])
    expect(page.locator(".tiles")).to_contain_text("images a second")
    expect(button(page, "ONNX")).to_be_visible()
    assert "_predict(" in downloaded(page, button(page, "C header").click)[1].read_text()
    page.goto(f"{server.url}/#/jobs/{wild.id}")
    expect(page.get_by_role("alert")).to_contain_text("no trial finished")
    expect(card(page, "Trials").locator(".badge")).to_have_text(["diverged"] * 2)


def test_the_token_is_asked_for_and_kept_with_the_theme(browser, server):
    with watched(browser, server, excused="status of 401") as page:
        page.goto(server.url)
        entry = page.get_by_label("Link or token")
        for wrong in "wrong", "no header can hold ☃":
            entry.fill(wrong)
            entry.press("Enter")
            expect(page.get_by_role("alert")).to_contain_text("not this server")
        assert_fits_a_phone(page)
        page.goto(f"{server.link}&fingerprint={'ab' * 32}")  # as a link to HTTPS has
        expect(card(page, "Workers")).to_contain_text("local-2")
        assert server.token not in page.url
        button(page, "Switch light and dark").click()
        page.goto(f"{server.url}/#token=wrong")
        expect(page.locator("#hint")).to_contain_text("the earlier one is kept")
        page.reload()
        expect(card(page, "Workers")).to_contain_text("local-2")
        expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_steps_that_come_again_replace_the_old_ones(page):
    def steps(*epochs):
        return [{"kind": "epoch", "epoch": n, "seconds": 1 + at} for at, n in enumerate(epochs)]

    started = {"kind": "started", "workers": ["one"]}
    events = [started, *steps(1, 2, 3, 4), started | {"resumed": True}, *steps(3, 4, 5)]
    answers = iter([events, []])
    page.route(
        "**/api/jobs/0/events*",
        lambda route: route.fulfill(json={"job": {"state": "finished"}, "events": next(answers)}),
    )
    script = """async () => {
        const story = new (await import("/page/server/story.js")).Story(0);
        await story.follow(0, undefined, () => {});
        return [story.values("epoch"), story.values("seconds"), story.seconds];
    }"""
    assert page.evaluate(script) == [[1, 2, 3, 4, 5], [1, 2, 3, 4, 5], 4 + 3]


def test_a_live_job_and_the_queue_outlast_a_restart(browser, flowers, tmp_path):
    command = tmp_path / "store", "--workers", 1
    with serving(*command) as first, watched(browser, first, excused="net::ERR_") as page:
        job, waiting = (first.client.train(flowers, **ENDLESS) for _ in range(2))
        page.goto(first.link)
        expect(card(page, "Jobs")).to_contain_text("1 running · 1 queued")
        card(page, "Workers").get_by_role("link", name=f"job {job.id}").click()
        expect(page.get_by_role("img", name="MCUPS against epoch")).to_be_visible()
        epochs = page.locator(".tile", has_text="Epochs")
        expect(epochs).not_to_have_text(epochs.text_content())
        waiting.cancel()

        for each in (*first.family(), first.process):
            each.kill()
        first.process.wait()
        expect(away := page.get_by_text("The server is away")).to_be_visible()
        with serving(*command, "--port", first.port) as second:
            expect(away).to_be_hidden()
            expect(page.locator("pre")).to_contain_text(re.compile("(?:ed on local-1.*){2}", re.S))
            button(page, "Cancel").click()
            expect(state(page)).to_have_text("cancelled")
            page.once("dialog", lambda dialog: dialog.accept())
            button(page, "Delete").click()
            expect(page.locator(".job-row")).to_have_count(1)
            assert [each.id for each in second.client.jobs()] == [waiting.id]
