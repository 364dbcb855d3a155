"""Run the command line as `python -m onnxq`."""

from onnxq.commands.main import main

main()
