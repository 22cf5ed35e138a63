import numpy as np
import pytest
from PIL import Image

import cleanslide
from browser import pictures_show, texts
from makers import HEIGHT, WIDTH, cli, tissue_pixels, wait_until
from sections import scanned, section

ODD = "=é, <b>x"


def test_pools_are_compared_without_labels(own_cohort, warm, tmp_path):
    (own_cohort / "slides.csv").write_text("slide,annotation,mpp\ns0.png,,1\ns1.png,masks/s1.png,1")
    found = cleanslide.audit(own_cohort, out=tmp_path / "out", workers=1)
    saturation, entropy, robust, _ = found.methods
    assert (robust.by_slide, robust.left_out) == (entropy.by_slide, 0)
    assert (saturation.by_slide, entropy.by_slide) == ({"s0": 3, "s1": 2}, {"s0": 6, "s1": 4})
    assert (saturation.left_out, saturation.left_out_share, entropy.left_out) == (5, 0.5, 0)
    # The band that it leaves out is pale, but far from clear, and the glass beside it is no tissue.
    assert "leaves out 50% of the patches that any method takes, but not for their clear space" in found.findings[0]


def test_real_fat_that_saturation_drops_is_a_finding(samples, tmp_path, browser):
    files = [samples / "tissue/histoprep_slide.jpeg", *sorted(samples.glob("tissue/fat/[234]*"))]
    (tmp_path / "slides.csv").write_text("slide,mpp\n" + "".join(f"{file},1\n" for file in files))
    done = cli("audit", tmp_path, "--out", tmp_path / "out", "--workers", 1)
    assert done.returncode == 0
    assert "The saturation method leaves out much clear-space tissue" in done.stdout
    assert ("The entropy method leaves" in done.stdout, "The robust method leaves" in done.stdout) == (False, False)
    browser.get((tmp_path / "out/audit.html").as_uri())
    assert pictures_show(browser)
    assert [caption.count("GTEX") for caption in texts(browser, ".patches figcaption")[:5]] == [1] * 5
    assert texts(browser, ".maps figcaption").count("Missed by saturation") == len(files)


def test_fat_is_as_clear_on_a_dimmer_scan_and_a_given_mask_is_judged_where_there_is_one(tmp_path):
    def audited(name, glass):
        density, tissue = section("fat", rng := np.random.default_rng(0))
        (folder := tmp_path / name).mkdir()
        for slide in "ab":
            Image.fromarray(scanned(density, rng, glass)).save(folder / f"{slide}.png")
        Image.fromarray(tissue).save(folder / "tissue.png")
        (folder / "slides.csv").write_text("slide,tissue,mpp\na.png,tissue.png,4\nb.png,,4")
        return {each.method: each for each in cleanslide.audit(folder, out=folder / "out", workers=1).methods}

    usual, dim = audited("usual", (243,) * 3), audited("dim", (224,) * 3)
    assert [*dim] == ["saturation", "entropy", "given", "robust", "brightness"]
    assert dim["robust"].clear_space == pytest.approx(usual["robust"].clear_space, abs=0.01)
    assert (usual["robust"].clear_space > 0.5, usual["given"].left_out_share < 0.1) == (True, True)


def test_a_click_excludes_a_patch_and_the_saved_list_picks_the_pool(own_cohort, run, tmp_path, browser):
    pixels = np.tile(tissue_pixels(9)[:900, 160:], (4, 3, 1))[: 2 * HEIGHT, : 2 * WIDTH + 1536]
    pixels[2700:2900, 100:400] = 20, 120, 110
    Image.fromarray(pixels).save(own_cohort / f"{ODD}.png", compress_level=1)
    (own_cohort / "slides.csv").write_text(f'slide,annotation,mpp\n"{ODD}.png",clean,1\ns0.png,clean,1\ns2.png,clean,1')
    (own_cohort / "ink.csv").write_text("slide,x,y\ns2,0,512")
    browser.get(cleanslide.audit(own_cohort, out=tmp_path / "audit", pool="original", workers=1).ink_page.as_uri())

    def click(selector, index=0):
        browser.execute_script("arguments[0].click()", browser.find_elements("css selector", selector)[index])

    assert pictures_show(browser)
    assert texts(browser, "#sheet button")[:2] == [f"Likely ink. {ODD}", ODD]
    browser.find_element("css selector", "#sheet button").click()
    click("#sheet button", 1)
    click("#sheet button", 1)
    browser.refresh()
    assert texts(browser, "#count") + texts(browser, "[aria-pressed=true]") == ["2 excluded", f"Likely ink. {ODD}"]
    click("#save")
    wait_until((saved := tmp_path / "downloads/ink.csv").exists)
    # The patch of s2 is not on these sheets, and stays in the list.
    assert saved.read_text("utf-8-sig") == f'slide,x,y,size\n"./{ODD}",0,2048,1024\ns2,0,512,1024\n'

    saved.replace(own_cohort / "ink.csv")
    pool = run("texture", dataset=own_cohort, pools=["curated"]).results[0].pool
    assert (pool.ink, pool.whole.inked) == ("reviewed", 2)
    browser.get(cleanslide.audit(own_cohort, out=tmp_path / "audit", workers=1).ink_page.as_uri())
    click("#on")
    assert len(texts(browser, "#sheet button")) == pool.whole.patches + 2 - 60


def test_a_pool_whose_masks_are_absent_is_refused(cohort, tmp_path):
    with pytest.raises(cleanslide.BadInput, match="lacks the masks"):
        cleanslide.audit(cohort, out=tmp_path, pool="grandqc")
