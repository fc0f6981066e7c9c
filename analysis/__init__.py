"""The commands as functions. torch is loaded only by those that run models.

- `prediction/`, `sweeps/`, `validation/`, `capacity/`, `suggestion/`, `jobs/`: the commands
- `replicas/`: what one replica of a server costs and accepts
- `paper/`: the paper's claims and pairs
- `readers/`, `reports/`: users' files in, and results out
- `outputs`: what a command may replace
"""

from .capacity.answer import Plan
from .capacity.forecasting import forecast
from .capacity.planning import plan
from .jobs.acceptance import acceptance
from .jobs.checking import check
from .jobs.generation import generate
from .prediction.predicting import Prediction, predict
from .readers.prompts import read_prompts
from .readers.reading import read
from .reports.chrome_trace import chrome_trace
from .reports.html import html_report
from .suggestion.suggesting import Suggestion, suggest
from .sweeps.sweeping import sweep
from .validation.comparison import compare
from .validation.profiling import profile
from .validation.report import ValidationReport, load_report
from .validation.validating import validate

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
    "predict",
    "profile",
    "read",
    "read_prompts",
    "suggest",
    "sweep",
    "validate",
]
