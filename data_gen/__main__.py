"""Write one of the named workloads: `python -m data_gen trips data/trips.parquet`."""

import argparse

from data_gen import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m data_gen", description="Write seeded data with known coefficients."
    )
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("path", help="Parquet, or CSV if it ends in .csv")
    parser.add_argument("--rows", type=int, help="default: the size that the benchmarks use")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--row-group-size", type=int)
    parser.add_argument("--codec", choices=["none", "snappy", "zstd", "lz4", "gzip", "brotli"])
    parser.add_argument("--files", type=int, default=1, help="more than one makes PATH a folder")
    args = parser.parse_args()

    spec = WORKLOADS[args.name]
    try:
        spec = spec.replace(rows=spec.rows if args.rows is None else args.rows, seed=args.seed)
        spec.write(
            args.path, row_group_size=args.row_group_size, codec=args.codec, files=args.files
        )
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Wrote {spec.rows:,} rows to {args.path}")
    print(f"Model: {spec.formula}")
    print("True coefficients:", ", ".join(f"{k} = {v:g}" for k, v in spec.coefficients.items()))


if __name__ == "__main__":
    main()
