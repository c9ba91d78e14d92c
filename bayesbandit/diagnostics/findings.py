"""What `Bandit.diagnose` returns."""

import textwrap
from dataclasses import dataclass

WIDTH = 88  # characters in a line of the repr


@dataclass(frozen=True)
class Finding:
    """One thing that a check found.

    Attributes
    ----------
    check
        Its name, such as "drift".
    message, remedy
        What was seen, and what to do about it.
    arms
        The arms that it concerns, worst first. It is empty if it concerns the bandit as a whole.
    problem
        Whether it casts doubt on the posterior. Otherwise it is a note.
    bears_on_ranking
        Whether it is a problem that can change which arm is best, or how sure that is.
    """

    check: str
    message: str
    remedy: str
    arms: tuple[str | int, ...] = ()
    problem: bool = True
    bears_on_ranking: bool = False

    def __str__(self) -> str:
        kind = "Problem" if self.problem else "Note"
        lines = [(f"{kind} ({self.check}): ", self.message), ("  Remedy: ", self.remedy)]
        return "\n".join(
            textwrap.fill(text, WIDTH, initial_indent=start, subsequent_indent="  ")
            for start, text in lines
        )


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Whether a posterior can be trusted, and if not, why.

    Attributes
    ----------
    findings
        The problems, then the notes.
    checked
        What could be examined, in a few words each.
    """

    findings: tuple[Finding, ...]
    checked: tuple[str, ...]

    @property
    def problems(self) -> list[Finding]:
        """The findings that cast doubt on the posterior."""
        return [finding for finding in self.findings if finding.problem]

    @property
    def ok(self) -> bool:
        """Whether no check found a problem. Notes do not count."""
        return not self.problems

    @property
    def overview(self) -> str:
        """The outcome, and what it covers."""
        count = len(self.problems)
        if not (count or self.checked):
            return "Nothing could be checked."
        outcome = f"{count or 'No'} problem{'s' * (count > 1)} found."
        return f"{outcome} Checked: {'; '.join(self.checked)}."

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n\n".join([textwrap.fill(self.overview, WIDTH), *map(str, self.findings)])
