"""Runs the supervised loop, with the fault that `--fault` names, if any."""

from qualification.reference import faults, supervised

if __name__ == "__main__":
    parser = supervised.parser()
    parser.add_argument("--fault")
    options = parser.parse_args()
    if options.fault:
        faults.plant(options.fault)
    supervised.train(options)
