"""Run the command line as `python -m onnxq`."""

from onnxq.cli.main import main

main()
