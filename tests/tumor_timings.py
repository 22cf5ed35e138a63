"""The tumour track's steps beside the usual way. `python tests/tumor_timings.py`, with CLEANSLIDE_SAMPLES set."""

import os
import time
import timeit
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchstain.base.normalizers import MacenkoNormalizer

from cleanslide.patches.classes import candidates
from cleanslide.patches.lesions import read_lesions
from cleanslide.patches.macenko import CUSTOMARY, normalised
from cleanslide.slides.card import Card
from cleanslide.slides.slide import Slide
from nodes import as_sets, box_by_box

SAMPLES, SIZE = Path(os.environ["CLEANSLIDE_SAMPLES"]), (97_792, 221_184)


def ms(work):
    return 1000 * np.median(timeit.repeat(work, number=1, repeat=5))


def labelling(name):
    slide = Slide(Path(name), None, (SIZE,), (1.0,), 0.25, 0, SIZE)
    lesions = read_lesions(SAMPLES / f"annotations/camelyon16_asap/{name}.xml", slide, Card())
    tissue = np.zeros((512, 226), bool)  # The slide is not at hand: tissue is taken to lie 1 mm around the lesions.
    left, top, right, bottom = (np.add(lesions.tumor.bounds, (-4000, -4000, 4000, 4000)) // 432).astype(int)
    tissue[top:bottom, left:right] = True

    def ours():
        return candidates(lesions, tissue, (0, 0, *SIZE), 224)

    began = time.perf_counter()
    theirs, seconds = box_by_box(lesions.tumor, tissue, SIZE, 224), time.perf_counter() - began
    print(f"{name}: {ms(ours):.0f} ms, box by box {seconds:.0f} s, same classes: {as_sets(ours()) == theirs}")


def macenko():
    patches = [np.array(Image.open(file).convert("RGB"))[:224, :224] for file in SAMPLES.glob("camelyon16_patches/*/*")]
    patches = [patch for patch in patches if normalised(patch, CUSTOMARY) is not None]
    ours = ms(lambda: [normalised(patch, CUSTOMARY) for patch in patches])
    print(f"Macenko, {len(patches)} patches: {ours / len(patches):.2f} ms")
    for backend, given in (("numpy", patches), ("torch", [torch.from_numpy(p).permute(2, 0, 1) for p in patches])):

        def theirs(peer=MacenkoNormalizer(backend=backend), given=given):  # noqa: B008
            return [np.asarray(peer.normalize(each, stains=False)[0], int) for each in given]

        gap = np.mean(
            [np.abs(normalised(p, CUSTOMARY) - other).mean() for p, other in zip(patches, theirs(), strict=True)]
        )
        print(f"  torchstain's {backend}: {ms(theirs) / len(patches):.2f} ms, {gap:.3f} grey levels apart")


if __name__ == "__main__":
    labelling("tumor_085")
    labelling("tumor_009")
    macenko()
