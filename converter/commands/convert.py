import click


@click.command()
def convert() -> None:
    """Not built yet."""
