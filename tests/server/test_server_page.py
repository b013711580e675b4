"""The page, in headless Chromium, against a real server."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from serving import ENDLESS, PATIENCE, serving, until

from brisknet.config.declaring import declared_in
from brisknet.config.settings import CascadeSettings, MLPSettings

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 844}
QUICK = {"model": "mlp", "epochs": 20, "validation": 0.2, "seed": 1}
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page") / "store"
    with serving(folder, "--workers", 2, "--max-upload", 1) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


@contextmanager
def watched(browser, server, excused=None):
    """A tab that must ask nobody else, and log no error but those that are excused."""
    errors, addresses = [], []
    with browser.new_context(viewport=DESKTOP) as context:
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
    page.set_viewport_size(DESKTOP)


def test_from_a_dropped_file_to_predictions(page, server, flowers):
    drop(page.locator("body"), "flowers.csv", flowers.read_text())
    expect(card(page, "Columns")).to_contain_text("150 rows · 5 columns")
    expect(page.get_by_role("row", name="Predict kind")).to_contain_text("categorical")
    expect(page.get_by_role("radio", name="Predict kind")).to_be_checked()
    page.get_by_label("Use size").uncheck()
    page.get_by_label("Read breadth as").select_option("categories")
    page.get_by_role("radio", name="Cascade").check()
    page.get_by_label("Most units").fill("2")
    page.get_by_label("Test file").set_input_files(flowers)
    expect(button(page, "Remove")).to_be_visible()
    assert_fits_a_phone(page)
    button(page, "Train").click()

    expect(state(page)).to_have_text("finished")
    job = server.client.jobs()[0]
    options = job.status()["options"]
    assert (options["drop"], options["categorical"]) == (["size"], ["breadth"])
    expect(page.locator(".tile").first).to_contain_text(f"{job.result['test']['accuracy']:.2%}")
    expect(page.locator(".cascade .unit")).to_have_count(job.result["units"])
    expect(card(page, "Confusion matrix")).to_contain_text("150 test rows")
    matrix = server.ask("GET", f"/jobs/{job.id}/review").json()["matrix"]
    cells = page.locator(".confusion tbody td:not(.recall)")
    expect(cells).to_have_text([str(each) for row in matrix for each in row])
    assert_fits_a_phone(page)

    name, path = downloaded(page, button(page, "Download model").click)
    assert name == "flowers.model"
    assert path.read_bytes() == server.ask("GET", f"/jobs/{job.id}/model").content
    assert "flowers_predict" in downloaded(page, button(page, "C header").click)[1].read_text()
    page.get_by_label("probability").check()
    _, path = downloaded(page, lambda: page.get_by_label("Drop new data").set_input_files(flowers))
    assert pd.read_csv(path).shape == (150, 4)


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
    expect(page.locator(".confusion tbody th")).to_have_text(sorted(set(table[MARKUP])))
    expect(card(page, "Confusion matrix")).to_contain_text("150 training rows")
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

        drop(
            zone, "marks.csv", "weight;sort\n" + "".join(f"{n},125;{n % 2}\n" for n in range(1, 40))
        )
        expect(weight := page.get_by_role("row", name="Predict weight")).to_contain_text(
            "--decimal"
        )
        page.get_by_label("--decimal").select_option("Comma")
        expect(weight.locator(".badge")).to_have_text("numeric")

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
        page.get_by_label("Class weights").fill("neither=2")
        button(page, "Train").click()
        expect(state(page)).to_have_text("failed")
        failed = server.client.jobs()[0].status()
        expect(alert).to_have_text(failed["error"])
        assert failed["options"]["decimal"] == ","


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
    options, (remark,) = status["options"], status["result"]["remarks"]
    assert (options["sample_weight"], options["class_weight"]) == ("worth", ["balanced"])
    expect(card(page, "Remarks").locator(".remark")).to_have_text([remark])
    expect(page.get_by_text(remark)).to_have_count(1)
    expect(page.locator("pre")).to_contain_text("Target 'kind'")


def test_residuals_and_comparing(page, server, flowers):
    jobs = [server.client.train(flowers, target="size", hidden=each, **QUICK) for each in (2, 50)]
    page.goto(f"{server.url}/#/jobs/{jobs[0].id}")
    expect(card(page, "Residuals")).to_contain_text("150 training rows")
    expect(page.get_by_role("img", name="residual against predicted size")).to_be_visible()
    scores = [each.wait().result["validation_score"] for each in jobs]
    for job in jobs:
        page.get_by_label(f"Compare job {job.id}", exact=True).check()
    button(page, "Compare 2 jobs").press("Enter")
    row = page.get_by_role("row", name="Validation R²")
    expect(row.get_by_role("cell")).to_have_text([f"{each:.4g}" for each in scores])
    expect(row.locator(".best")).to_have_text(f"{max(scores):.4g}")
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
    sweep = server.client.sweep(flowers, target="kind", vary="hidden=2/9", **QUICK)
    images = server.client.train(tmp_path, image_size=16, epochs=1)
    page.goto(f"{server.url}/#/jobs/{sweep.id}")
    expect(card(page, "Trials").locator("tbody tr")).to_have_count(2)
    assert len(pd.read_csv(downloaded(page, button(page, "Trials as CSV").click)[1])) == 2
    assert_fits_a_phone(page)
    page.goto(f"{server.url}/#/jobs/{images.id}")
    expect(page.locator(".confusion tbody th")).to_have_text(["class 0", "class 1"])
    expect(page.locator(".tiles")).to_contain_text("images a second")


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
        return [story.values("epoch"), story.values("seconds")];
    }"""
    assert page.evaluate(script) == [[1, 2, 3, 4, 5]] * 2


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
