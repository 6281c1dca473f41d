"""Writes tables so that users' text stays text in a spreadsheet, a Markdown viewer and LaTeX."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from functools import cache

from theotune_service.exports.tables import Record, Table

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|$#&~@]|:(?=//)|(?<=www)\.|^[-+]")
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*-!?"}  # `\\` would read on into [ and *; the others form ligatures
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {"±": r"$\pm$", "×": r"$\times$", "–": "--", "∞": r"$\infty$"}
    | {"λ": r"$\lambda$", "ε": r"$\varepsilon$", "β": r"$\beta$", "η": r"$\eta$", "θ": r"$\theta$"}
)
_ONE_PAGE = 40  # rows


def to_csv(columns: Iterable[str], records: list[Record]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    out = io.StringIO()
    writer = csv.DictWriter(out, list(columns))
    writer.writeheader()
    writer.writerows(
        {name: f"'{v}" if isinstance(v, str) and _FORMULA.match(v) else v for name, v in record.items()}
        for record in records
    )
    return out.getvalue()


def to_markdown(table: Table) -> str:
    @cache  # trials repeat most of their cells
    def text(plain: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", plain)

    rule = ["--:" if numeric else ":--" for numeric in table.numeric]
    grid = [list(map(text, table.header)), rule, *_cells(table, text, "**{}**")]
    blocks = [
        f"## {text(table.title)}",
        text(table.caption),
        "\n".join(f"| {' | '.join(cells)} |" for cells in grid),
        "\n".join(f"- {text(note)}" for note in table.notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def to_latex(table: Table) -> str:
    """A fragment for `\\input`: a float, or a longtable when it would not fit a page."""

    def text(plain: str) -> str:
        return plain.translate(_LATEX)

    columns = "".join("r" if numeric else "l" for numeric in table.numeric)
    caption = rf"\caption{{{text(table.title)}. {text(table.caption)}}}"
    head = [r"\toprule", " & ".join(map(text, table.header)) + r" \\", r"\midrule"]
    body = [" & ".join(cells) + r" \\" for cells in _cells(table, text, r"\textbf{{{}}}")] + [r"\bottomrule"]
    notes = [rf"\par\smallskip{{\footnotesize\raggedright {text(' '.join(table.notes))}\par}}"] * bool(
        table.notes
    )
    if len(table.rows) > _ONE_PAGE:
        opening = [
            r"% \usepackage{booktabs,longtable}",
            r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}",
            rf"\begin{{longtable}}{{{columns}}}",
            caption + r" \\",
        ]
        lines = [
            *opening,
            *head,
            r"\endfirsthead",
            *head,
            r"\endhead",
            *body,
            r"\end{longtable}\endgroup",
            *notes,
        ]
    else:
        opening = [r"% \usepackage{booktabs,graphicx}", r"\begin{table}", r"\centering\small", caption]
        tabular = [rf"\begin{{tabular}}{{{columns}}}", *head, *body, r"\end{tabular}}"]
        shrink_to_fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        lines = [*opening, shrink_to_fit, *tabular, *notes, r"\end{table}"]
    return "\n".join(lines) + "\n"


def _cells(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    return [
        [
            bold.format(escape(cell)) if (i, j) in table.strong else escape(cell)
            for j, cell in enumerate(cells)
        ]
        for i, cells in enumerate(table.rows)
    ]
