"""An import-linter contract: a module whose name starts with _ stays inside its own package."""

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        breaches = []
        for module in graph.find_descendants("gengap"):
            package, _, name = module.rpartition(".")
            if name.startswith("_"):
                importers = graph.find_modules_that_directly_import(module)
                outside = (i for i in importers if not f"{i}.".startswith(f"{package}."))
                breaches += [f"{i} imports {module}. Import from {package}." for i in outside]
        return ContractCheck(kept=not breaches, metadata={"breaches": sorted(breaches)})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for breach in check.metadata["breaches"]:
            output.print_error(breach)
