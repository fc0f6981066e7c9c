"""The commands as functions. torch is loaded only by those that run models.

- `options`: what the commands share, each declared once
- `readers/`, `evidence/`: users' files, and what they and the public runs tell
- `scenario/`, `estimate/`: a question about a server, and the one way to its figures
- `prediction/`, `sweeps/`, `capacity/`, `suggestion/`: a few scenarios, a grid, a search, the next runs
- `validation/`, `paper/`, `jobs/`: what runs real models, or checks the paper
- `launch/`, `reports/`: a server's command; all words, tables and figures
- `commands/`: a calculation with its words
- `outputs`, `spreadsheet`: what a command may replace; users' text in a CSV file
"""

from .capacity.answer import Plan
from .commands.forecasting import forecast
from .commands.planning import plan
from .commands.predicting import Prediction, predict
from .commands.reproducing import reproduce_paper
from .commands.suggesting import Suggestion, suggest
from .commands.sweeping import plot_sweep, sweep
from .commands.validating import compare, validate
from .jobs.acceptance import acceptance
from .jobs.checking import check
from .jobs.generation import generate
from .readers.prompts import read_prompts
from .readers.reading import read
from .reports.chrome_trace import chrome_trace
from .reports.html import html_report
from .reports.stored import load_report
from .validation.profiling import profile
from .validation.report import ValidationReport

__all__ = [
    "Plan",
    "Prediction",
    "Suggestion",
    "ValidationReport",
    "acceptance",
    "check",
    "chrome_trace",
    "compare",
    "forecast",
    "generate",
    "html_report",
    "load_report",
    "plan",
    "plot_sweep",
    "predict",
    "profile",
    "read",
    "read_prompts",
    "reproduce_paper",
    "suggest",
    "sweep",
    "validate",
]
