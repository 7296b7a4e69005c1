"""Run the whole benchmark, and write its tables and its plot into docs/performance.md."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"


def commands(arguments):
    """Each section's module and its arguments. A peer that wasn't given is left out."""

    def flags(**values):
        return [word for name, value in values.items() if value for word in (f"--{name}", value)]

    r, data = arguments.rscript, arguments.data
    samplers = flags(boom=r) + ["--pymc"] * arguments.pymc
    peers = flags(sparsevb=arguments.sparsevb, susie=r, millipede=arguments.millipede)
    return {
        "fit_mfvb": ["fit_mfvb", *samplers, *flags(sparsevb=arguments.sparsevb)],
        "families": ["families", *peers],
        "responses": ["responses", *samplers, *flags(millipede=arguments.millipede)],
        **({"step": ["step"]} if arguments.pymc else {}),
        "checking": ["checking", *samplers],
        "fit_bas": ["fit_bas", data / "datafls.csv", *flags(rscript=r)],
        "fit_im": ["fit_im", data],
        **{name: ["sizes", name] for name in ("small", "large", "growth", "cores")},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the examples' data")
    parser.add_argument("--sparsevb", metavar="PYTHON", help="a Python that has sparsevb")
    parser.add_argument("--millipede", metavar="PYTHON", help="a Python that has millipede")
    parser.add_argument("--rscript", help="an Rscript that has BoomSpikeSlab, BMS and susieR")
    parser.add_argument("--pymc", action="store_true", help="time pm.sample too")
    parser.add_argument("--only", nargs="+", metavar="SECTION", help="keep the other tables")
    arguments = parser.parse_args()
    for name, (module, *words) in commands(arguments).items():
        if arguments.only and name not in arguments.only:
            continue
        # A process of its own keeps one section's memory and caches from the next.
        command = [sys.executable, "-m", f"benchmarks.{module}", *words]
        output = subprocess.check_output(command, text=True).strip()
        print(output, flush=True)
        section = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        PAGE.write_text(section.sub(f"\n{output}\n\n", PAGE.read_text("utf-8"), count=1), "utf-8")


if __name__ == "__main__":
    main()
