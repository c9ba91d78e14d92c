"""The table of arms that the terminal and the report both show."""

from bayesbandit.offline import wording
from bayesbandit.offline.analysis import Analysis


def arm_table(analysis: Analysis) -> list[list[str]]:
    """Return a header and a row of text for each arm. Labels are not escaped here."""
    spec = wording.value_format(analysis.summary)
    rows = [["arm", "n", "mean", "2.5%", "97.5%", "chance best", "expected loss", "next split"]]
    for label, row in analysis.summary.iterrows():
        rows.append(
            [
                label,
                f"{row['n']:,.12g}",
                *(format(row[column], spec) for column in ("mean", "lower", "upper")),
                wording.percent(row["p_best"]),
                format(row["expected_loss"], spec),
                f"{analysis.split[label]:.1%}",
            ]
        )
    return rows
