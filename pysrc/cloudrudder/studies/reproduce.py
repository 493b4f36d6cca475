"""Runs a study by its name, and writes its table, its plots and its policies."""

import importlib
import io
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloudrudder import documents
from cloudrudder.agents.policy import POLICY_FILE, to_bytes
from cloudrudder.agents.real_data import checked_folder
from cloudrudder.documents import replacing
from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.learning.needs import require_torch
from cloudrudder.spreadsheets import to_csv
from cloudrudder.studies.claims import Claim, Findings, as_markdown, is_markdown
from cloudrudder.studies.inputs import with_settings
from cloudrudder.text import as_text

if TYPE_CHECKING:
    import pandas as pd


STUDIES = {
    "datacenter": "Heimerson (2023), chapter 5: PPO places load and cools a well-mixed room",
    "datacenter-cfd": "Heimerson (2023), chapter 6: PPO cools a real room, through a fault",
    "autoscaling": "Heimerson (2023), chapter 7: SAC as a proactive autoscaler",
    "load-balancing": "Heimerson (2023), chapter 8: an offline sweep and an online loop",
    "live-control": "Heimerson (2023), chapter 8: the online loop on a real proxy",
    "real-service": "Predictions for gunicorn and PostgreSQL, against what their client measures",
    "learned-corrections": "Heimerson (2023), chapter 9: networks added to the fluid model",
    "lattice": "The airflow solver against Poiseuille, Ghia and de Vahl Davis",
    "real-room": "The airflow solver against a real room's sensors, before and after a calibration",
    "deeprm": "Mao et al. (2016): REINFORCE packs jobs with several resources",
    "spear": "Hu et al. (2019): guided tree search schedules a job graph",
    "decima": "Mao et al. (2019): a graph policy schedules Spark jobs",
    "q-routing": "Boyan and Littman (1993), Choi and Yeung (1995): routers learn around queues",
    "pensieve": "Mao et al. (2017): a network chooses a video's bitrates",
    "pytheas": "Jiang et al. (2017): a bandit for each group of viewers chooses their CDN",
    "auto": "Chen et al. (2018): two agents schedule a data centre's flows",
    "vm-tuning": "Rao, Xu and Bu (2011 to 2013): iBalloon, URL and CoTuner configure machines",
    "device-power": "Tan et al. (2009), Wang et al. (2011): a device learns when to sleep",
    "cluster-power": "Liu et al. (2017): two tiers place jobs and put servers to sleep",
}
"""Each is the module of the same name."""
_TABLE = "claims.md"
_CLAIMS = documents.Kind("a table of claims", lambda path: is_markdown(as_text(path.read_bytes())))
_KINDS = {
    "*.csv": documents.opening_with("a plot's numbers", rb"panel,series,kind,x,y,value\r?\n"),
    "*.policy": POLICY_FILE,
}


@dataclass(frozen=True)
class Reproduction:
    """What `reproduce` gives.

    Attributes:
        settings: Those that the study ran with.
        claims: Each with what is published, what was measured, and whether it holds.
        files: The table of claims, and then the plots, their numbers as CSV, and the policies.
    """

    study: str
    settings: dict[str, Any]
    claims: tuple[Claim, ...]
    files: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """One row per claim."""
        import pandas as pd

        return pd.DataFrame(map(asdict, self.claims)).set_index("name")


def reproduce(
    study: str,
    *,
    quick: bool = False,
    full: bool = False,
    data: str | os.PathLike[str] | None = None,
    set: Mapping[str, Any] | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Reproduction:
    """Rerun a published result. docs/studies.md describes each.

    Args:
        study: Its name, such as `"load-balancing"`.
        quick: Take at most a minute on two cores. The default takes at most 20.
        full: Take what the published set-up needs.
        data: The folder with real data. Without it, claims that need any are None.
        set: Other values for the study's settings.
        output: The folder for the plots and the table. By default `reproduced/STUDY`.
        force: Write there even if it has files of those kinds that are not ours.

    Returns:
        The claims, each with its verdict. One that does not hold raises nothing.

    Raises:
        InputError: If the name or a setting is wrong, or `data` lacks what the study needs.
        SetupError: If the study needs an extra or a program that is missing.
    """
    if study not in STUDIES:
        raise unknown_name("reproduce", "study", study, STUDIES)
    if quick and full:
        raise InputError(
            f"{option('quick')} and {option('full')} exclude each other. Give one of them."
        )
    real = checked_folder(data)
    from cloudrudder.plots import style  # matplotlib is slow to import

    if study == "learned-corrections":
        require_torch(study)
    module = importlib.import_module(f"cloudrudder.studies.{study.replace('-', '_')}")
    effort = module.EFFORTS["quick" if quick else "full" if full else "usual"]
    settings = with_settings(effort, set or {})
    folder = Path("reproduced", study) if output is None else Path(output)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot make this folder ({error.strerror}). "
            f"Give another with {option('output')}."
        ) from error

    # A study names its files only as it ends, so any of their kinds there may be in the way.
    pictures = {path.name: documents.PLOT for path in sorted(folder.glob("*.png"))}
    others = {path.name: kind for pattern, kind in _KINDS.items() for path in folder.glob(pattern)}
    documents.check_folder(folder, {_TABLE: _CLAIMS} | others, pictures, force=force)
    with style():
        findings: Findings = module.run(settings, real)
        files = _write(folder, findings)
    return Reproduction(study, asdict(settings), tuple(findings.claims), tuple(map(str, files)))


def _write(folder: Path, findings: Findings) -> list[Path]:
    from cloudrudder.studies.plotted import plotted_numbers

    contents = {_TABLE: as_markdown(findings.claims).encode()}
    for stem, figure in findings.figures.items():
        figure.savefig(picture := io.BytesIO(), format="png")
        contents[f"{stem}.png"] = picture.getvalue()
    for stem, figure in findings.figures.items():
        contents[f"{stem}.csv"] = to_csv(plotted_numbers(figure).set_index("panel"), "%.8g")
    for number, policy in enumerate(findings.policies, 1):
        contents[f"{policy.agent}-{number}-seed{policy.seed}.policy"] = to_bytes(policy)
    for name, content in contents.items():
        with replacing(folder / name) as file:
            file.write(content)
    return [folder / name for name in contents]
