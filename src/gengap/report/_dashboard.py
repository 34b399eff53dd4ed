"""The wandb workspace for gengap's runs."""

from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

_TITLES = {
    "local_ed_normalized": "Local ED / d",
    "local_ed": "Local ED",
    "laplace_complexity": "Laplace complexity",
    "test_error": "Test error",
}


def build_workspace(entity: str, project: str) -> workspaces.Workspace:
    def against(label: str, x: Any, titles: dict[str, str]) -> list[Any]:
        return [
            panels.ScatterPlot(title=f"{title} against {label}", x=x, y=panels.SummaryMetric(key))
            for key, title in titles.items()
        ]

    certified = {
        "certificate/error_bound": "Certified error",
        "stochastic_test_error": "Test error",
    }
    curves = {
        "Local ED / d": ["local_ed_normalized"],
        "Errors": ["train_error", "test_error"],
        "Training loss": ["train_loss"],
    }
    sections: dict[str, list[Any]] = {
        "Size": against("size", panels.SummaryMetric("num_parameters"), _TITLES),
        "Label noise": against("noise", panels.Config("data.label_noise"), _TITLES),
        "Certificates": against("k", panels.Config("pacbayes.k"), certified),
        "Training": [
            panels.LinePlot(title=title, x="epoch", y=[*y]) for title, y in curves.items()
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="gengap",
        sections=[workspaces.Section(name=k, panels=v, is_open=True) for k, v in sections.items()],
    )
