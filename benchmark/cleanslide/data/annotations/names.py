"""Tells from a shape's name whether it marks an artifact or a kind of tissue, where no card says so."""

import re
from collections.abc import Sequence
from typing import Literal


def _any_word(words: str) -> str:
    """Returns a pattern for whole words and their plurals. An underscore or a digit ends a word."""
    return rf"(?<![^\W\d_])({'|'.join(words.split())})s?(?![^\W\d_])"


_USUAL = _any_word("focus fold pen bubble debris")
_ARTIFACT = _any_word(
    r"art[ie]fact (?:de|un|outof)?focus(?:s?ed)? oof blur(?:red|ry|ring|riness)? (?:tissue)?fold(?:ed|ing)? wrinkle "
    r"crease pen(?:mark(?:ing)?)? ink(?:ed)? marker marking (?:air)?bubble debris dust dirt hair foreign contaminant "
    r"contamination floater precipitate smudge fingerprint dark.?spot tear torn crack scratch(?:es)? chatter knife "
    r"crush(?:ed)? cautery coverslip stitching damaged?"
)
_DENIAL = rf"(?:no|not|non|without|in)[ _-]{_ARTIFACT}|{_ARTIFACT}[ _-]free"
_TISSUE = _any_word(
    r"tumou?r cancer \w+oma metasta\w+ invasi\w+ dcis benign malignant dysplasia lesion gleason necrosis necrotic "
    r"stromal immune lymph\w* inflammat\w+ epitheli\w+ gland follicle mucosal? muscle fat adipose connective vessel "
    r"nerve blood fibrosis healthy normal clean"
)


def kind_of(names: Sequence[str]) -> Literal["artifact", "tissue"] | None:
    """`names` are a shape's groups in lower case, from its own outwards. Returns None if they do not settle it."""
    if any(re.fullmatch(_DENIAL, name) for name in names):
        return "tissue"
    meanings = {(bool(re.search(_ARTIFACT, name)), bool(re.search(_TISSUE, name))) for name in names}
    if (True, False) in meanings:
        return "artifact"
    return "tissue" if meanings - {(False, False)} == {(False, True)} else None


def type_named(name: str) -> str:
    """Joins the spellings of the usual types, so that 'folds', 'tissue fold' and 'fold 2' are all 'fold'."""
    found = set(re.findall(_USUAL, name))
    return found.pop() if len(found) == 1 else name
