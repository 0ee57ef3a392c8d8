import shutil

import typer

from shapeguard.system.files import CACHE_PARTS, cache_folder

app = typer.Typer(help="Look at the cache, or empty it. SHAPEGUARD_CACHE moves it.", no_args_is_help=True)


@app.command()
def info() -> None:
    """Print where the cache is, and its size."""
    print(cache_folder())
    for part in CACHE_PARTS:
        sizes = [path.stat().st_size for path in (cache_folder() / part).rglob("*") if path.is_file()]
        print(f"  {part:<9}{len(sizes):>8} files {sum(sizes) / 1e6:>9.1f} MB")


@app.command()
def clear() -> None:
    """Delete all that shapeguard keeps in the cache."""
    for part in CACHE_PARTS:
        if (cache_folder() / part).exists():
            shutil.rmtree(cache_folder() / part)
    print(f"Emptied {cache_folder()}")
