import re

import numpy as np
import pytest
from selenium.webdriver.support.ui import Select

import cleanslide
from browser import texts
from cleanslide.results.files import read_results
from makers import DARKNESS, ROOT, write_detector
from many_results import scored, stored


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    results = [scored("<b>x</script>", 3, false=0.3), scored("a|b", 2, false=0.05), scored("a|b", 2, 7, false=0.05)]
    stored(folder, *results, scored("50%_x", 1), scored("=1+1", 9, incomplete="a reason."))
    (folder / "study.toml").write_text(
        'dataset = "d"\narms."50%_x" = { detector = "x", pool = "entropy" }\n'
        'arms."a|b" = { detector = "x", pool = "entropy" }\n'
        'comparisons = [{ name = "Better?", baseline = "50%_x", candidate = "a|b" }]'
    )
    return cleanslide.board(folder, out=folder).page


def arms(browser):
    return [name for name in texts(browser, "#ranks td a") if name]


def test_the_table_sorts_and_filters(site, browser):
    browser.get(site.as_uri())
    assert arms(browser) == ["<b>x</script>", "a|b", "50%_x", "=1+1"]
    assert re.fullmatch(
        r"0\.\d+\n0\.\d+ to 0\.\d+\nseeds 0\.\d+ to 0\.\d+", texts(browser, "#ranks tr:nth-child(2) td")[2]
    )
    assert texts(browser, ".gap") == ["Incomplete: a reason."]
    clean_fp = browser.find_element("xpath", "//button[starts-with(., 'Clean FP')]")
    clean_fp.click()
    assert arms(browser) == ["a|b", "50%_x", "<b>x</script>", "=1+1"]
    clean_fp.click()
    assert arms(browser) == ["<b>x</script>", "50%_x", "a|b", "=1+1"]
    browser.find_element("id", "filter").send_keys("_X synthetic")
    assert (arms(browser), texts(browser, "#shown")) == (["50%_x"], ["1 of 4 rows"])


def test_rows_say_what_they_learnt_from_and_can_be_filtered_by_it(browser, run, tmp_path):
    for detector in ("texture", ROOT / "examples/overview", ROOT / "examples/supervised"):
        report = run(detector)
    browser.get(report.written["page"].as_uri())
    for kind, arm in (("one-class", "texture"), ("pretrained", "overview"), ("supervised", "supervised")):
        Select(browser.find_element("id", "learning")).select_by_visible_text(kind)
        assert arms(browser) == [f"{arm}-entropy"]
        assert kind in texts(browser, "#ranks .badge")


def test_any_two_entries_stand_side_by_side_with_the_verdict_that_compare_gives(site, browser):
    browser.get(site.as_uri())
    assert texts(browser, "summary") == ["Better? Met: a|b against 50%_x, on made-up (synthetic)."]
    results = {
        name: [r for r in read_results(site.parent) if r.arm == name] for name in ("<b>x</script>", "50%_x", "a|b")
    }
    for old, new in (("50%_x", "a|b"), ("a|b", "<b>x</script>")):
        Select(browser.find_element("id", "baseline")).select_by_visible_text(old)
        Select(browser.find_element("id", "candidate")).select_by_visible_text(new)
        verdict = cleanslide.compare(results[old], results[new], study=site.parent)
        assert texts(browser, "#verdict p, #verdict li") == str(verdict).split("\n  ")
        fold = verdict.criteria[0].figures["folds"]["F2"]
        row = f"Clean FP (paper's rule), fold F2 {fold['baseline']:.3f} {fold['candidate']:.3f}"
        assert row in texts(browser, "#pair tr")


def test_marks_lie_where_their_figures_say(site, browser):
    browser.get(site.as_uri())
    marks = browser.find_elements("css selector", "figure:first-child .mark")
    places = {mark.text[-1]: mark.find_element("css selector", "circle").rect for mark in marks}
    assert sorted(places, key=lambda label: places[label]["x"]) == ["2", "3", "1"]
    assert sorted(places, key=lambda label: places[label]["y"]) == ["1", "2", "3"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_pages_fit_a_phone_in_either_scheme_and_ask_for_nothing_remote(site, browser, scheme):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    )
    for page in (site, *site.parent.glob("entries/*.html")):
        browser.get(page.as_uri())
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth"), page
        colours = browser.execute_script(
            "const s = getComputedStyle(document.body); return [s.backgroundColor, s.color]"
        )
        ground, ink = (int(re.findall(r"\d+", colour)[0]) for colour in colours)
        assert (ink - ground if scheme == "dark" else ground - ink) > 200
        assert not re.search(r"https?:|\"//", page.read_text())


def false_share_at_5pct(slide, result):
    fold = np.sum([each.steps["unannotated"] for each in result.slides if each.fold == slide.fold], axis=0)
    own = slide.steps["unannotated"]
    return own[np.flatnonzero(fold <= 0.05 * fold[-1])[-1]] / own[-1]


@pytest.mark.parametrize("protocol", ["standard", "paper"])
def test_an_entrys_page_has_its_provenance_and_its_own_panels_of_its_worst_slides(run, tmp_path, browser, protocol):
    out = run(write_detector(tmp_path / "dark", DARKNESS), overlays=True, protocol=protocol).out
    browser.get(cleanslide.board(out, out=tmp_path / "site").page.as_uri())
    browser.find_element("link text", "dark-entropy").click()
    result = cleanslide.read_result(out / "results/dark-entropy.seed42.json")
    assert {result.detector.digest, "process", "Peak memory"} <= set(texts(browser, "td"))
    clean = [slide for slide in result.slides if slide.clean]
    worst = max(clean, key=lambda slide: slide.regions["entropy"].false_positives / slide.regions["entropy"].total)
    if protocol == "standard":
        worst = max(result.slides, key=lambda slide: false_share_at_5pct(slide, result))
    assert texts(browser, "article h3")[0] == worst.name
    link = browser.find_element("css selector", "article a")
    assert len({panel.get_dom_attribute("viewBox") for panel in link.find_elements("css selector", "svg")}) == 2
    shown = tmp_path / "site/entries" / link.get_dom_attribute("href")
    assert shown.read_bytes() == (out / f"overlays/dark/{worst.name}.png").read_bytes()

    # The pictures of the earlier detector are still in the folder.
    run(write_detector(tmp_path / "dark", DARKNESS.replace("-windows", "windows")), protocol=protocol)
    cleanslide.board(out, out=tmp_path / "site")
    browser.refresh()
    assert (browser.find_elements("css selector", "article a"), shown.exists()) == ([], False)
