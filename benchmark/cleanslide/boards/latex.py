"""Tables for a paper. They need `booktabs`. With `graphicx`, a wide one shrinks to the line."""

from collections.abc import Sequence

from cleanslide.boards.table import Table

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # After a row's end, or as part of a ligature.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def escape(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split()))).translate(_ESCAPES).replace("--", "-{}-")


def latex(tables: Sequence[Table]) -> bytes:
    return "\n".join(map(_float, tables)).encode(errors="replace")


def _float(table: Table) -> str:
    header, *rows = (" & ".join(map(escape, cells)) + r" \\" for cells in (table.header, *table.rows))
    lines = [
        r"\begin{table}\centering\footnotesize",
        rf"\caption{{{escape(f'{table.title}. {table.note}')}}}",
        r"\setbox8=\hbox{%",
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\ifdefined\resizebox\ifdim\wd8>\linewidth\setbox8=\hbox{\resizebox{\linewidth}{!}{\copy8}}\fi\fi",
        r"\leavevmode\box8",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
