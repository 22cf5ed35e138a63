"""A public S3 bucket, whose keys are the data set's own paths."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import quote
from xml.etree import ElementTree

from cleanslide.fetching.part import Part
from cleanslide.fetching.stock import Parcel, Stock
from cleanslide.fetching.transfer import Advance, Expected, FetchFailed, download, get

PAGE_KEYS = 1000


def s3(part: Part) -> Stock:
    if not (missing := part.missing()):
        return Stock([])
    bucket, _, prefix = part.download.id.strip("/").partition("/")
    root = f"{part.download.api.rstrip('/')}/{bucket}" if part.download.api else f"https://{bucket}.s3.amazonaws.com"
    prefix += "/" if prefix else ""
    sizes, sums = dict(_listed(root, prefix)), {}
    for line in get(f"{root}/{quote(prefix + part.download.sums)}").text.splitlines() if part.download.sums else ():
        md5, _, name = line.strip().partition(" ")
        sums[name.lstrip(" *").removeprefix("./")] = md5

    def take(name: str, advance: Advance) -> None:
        if prefix + name not in sizes:
            raise FetchFailed(f"the bucket {bucket} has no {prefix}{name}")
        expected = Expected(sizes[prefix + name], sums.get(name))
        download(lambda: f"{root}/{quote(prefix + name)}", part.listing.home / name, expected, advance)

    names = {path.name: path.relative_to(part.listing.home).as_posix() for path in missing}
    return Stock([Parcel(file, sizes.get(prefix + name), partial(take, name)) for file, name in names.items()])


def _listed(root: str, prefix: str) -> Iterator[tuple[str, int]]:
    query = {"list-type": "2", "prefix": prefix, "max-keys": str(PAGE_KEYS)}
    while True:
        try:
            page = ElementTree.fromstring(get(f"{root}/", **query).content)
        except ElementTree.ParseError:
            raise FetchFailed("the host's answer is not a bucket's listing") from None
        for item in page.iterfind("{*}Contents"):
            yield item.findtext("{*}Key", ""), int(item.findtext("{*}Size", "0"))
        if not (token := page.findtext("{*}NextContinuationToken")):
            return
        query["continuation-token"] = token
