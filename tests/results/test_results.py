import json
import shutil

import jsonschema
import pytest

import cleanslide
from makers import ROOT

STUDY = ROOT / "leaderboards/phantom"
FORMAT_1 = ROOT / "tests/fixtures/result-v1.json"  # As first released. Never rewrite it.
SCHEMA, TUMOR_SCHEMA = (json.loads((ROOT / f"docs/{name}result.schema.json").read_text()) for name in ("", "tumor-"))


def test_the_published_schema_is_the_current_one():
    assert [cleanslide.result_schema(), cleanslide.result_schema("tumor")] == [SCHEMA, TUMOR_SCHEMA]


@pytest.mark.parametrize(
    "path",
    [*sorted(FORMAT_1.parent.glob("*.json")), *sorted(ROOT.glob("leaderboards/*/results/*.json"))],
    ids=lambda path: path.name,
)
def test_stored_results_fit_the_schema_open_whole_and_follow_from_their_counts(path):
    stored = json.loads(path.read_text())
    jsonschema.validate(stored, TUMOR_SCHEMA if stored["task"] == "tumor" else SCHEMA)
    result = cleanslide.read_result(path)
    read = result.model_dump(mode="json", exclude_unset=True)
    assert read | {"metrics": {name: read["metrics"][name] for name in stored["metrics"]}} == stored
    again, skipped = (
        result.with_metrics(keep=False).metrics.by_name(),
        None if "intervals" in stored else {"low", "high"},
    )
    for name, stated in result.metrics.by_name().items():
        assert stated.model_dump(exclude=skipped) == again[name].model_dump(exclude=skipped)


def test_a_result_of_release_0_3_is_of_the_papers_protocol_and_a_board_gives_it_new_intervals(tmp_path):
    result = cleanslide.read_result(shutil.copy(FORMAT_1, tmp_path))
    (entry,) = cleanslide.board(tmp_path, out=tmp_path / "site").standings[0].entries
    stated, shown = result.metrics.clean_fp["entropy"], entry.estimates["clean_fp.entropy"]
    assert (result.protocol.name, shown.value, shown.high > stated.high) == ("paper", stated.value, True)
    assert (result.metrics.ranked_share["focus"].value, 0 < result.metrics.dice.value < 1) == (None, True)


def test_the_schema_refuses_a_result_without_its_counts():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(FORMAT_1.read_text()) | {"slides": [{"name": "a"}]}, SCHEMA)


def test_the_committed_verdicts_follow_from_the_committed_results():
    for stored in json.loads((STUDY / "verdicts.json").read_text()):
        sides = (STUDY / f"results/{stored[side]['arm']}.*" for side in ("baseline", "candidate"))
        assert str(cleanslide.compare(*sides, study="phantom")) == str(cleanslide.Verdict.model_validate(stored))
