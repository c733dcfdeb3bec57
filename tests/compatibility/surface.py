"""Prints the public names, arguments, options and flags of the installed release, as JSON.

To record a release, run this file with that release installed, and keep the output as its ``surface.json``.
"""

import dataclasses
import importlib.metadata
import inspect
import json
import pkgutil

import click

import celery_hermes
import kombu_hermes
import kombu_hermes.laravel
from celery_hermes.cli import hermes
from kombu_hermes.schemes import SCHEMES

#: The methods that the manual names. A class's other methods are internal.
METHODS = {
    "celery_hermes.Hermes": (
        "handler unregister handles emit send send_shutdown pause_when discard_when on_error"
    ),
    "celery_hermes.ledger.Ledger": "terms find cancel prune close",
    "kombu_hermes.BufferedEmitter": "emit send flush discard __enter__",
    "kombu_hermes.Emitter": "emit send send_shutdown close __enter__",
    "kombu_hermes.Serializer": "serialize unserialize",
}


def describe(schemes):
    modules = (celery_hermes, kombu_hermes, kombu_hermes.laravel)
    names = [f"{module.__name__}.{name}" for module in modules for name in module.__all__]
    names += [f"{owner}.{method}" for owner, methods in METHODS.items() for method in methods.split()]
    found = {name: pkgutil.resolve_name(name) for name in names}
    errors = {name: each for name, each in found.items() if _is_error(each)}
    calls = {name: _parameters(each) for name, each in found.items() if name not in errors}
    facts = {*_errors(errors), *_options(schemes), *_flags(hermes), *_packaging()}
    return {"calls": calls, "facts": sorted(facts)}


def _is_error(value):
    return isinstance(value, type) and issubclass(value, Exception)


def _parameters(function):
    """Each as its name, its kind, and its default or None."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def _errors(errors):
    for name, error in errors.items():
        yield from (f"{name} is caught as {base.__name__}" for base in error.__mro__[:-2])


def _options(schemes):
    for scheme in schemes:
        for field in dataclasses.fields(pkgutil.resolve_name(SCHEMES[scheme].store).options_class):
            yield f"{scheme}:// has the option {field.name}={field.default_factory()!r}"
            if field.metadata["in_url"]:
                yield f"{scheme}:// takes {field.name} in its query"


def _flags(command, path="hermes"):
    yield path
    for place, each in enumerate(command.params):
        words = each.opts + each.secondary_opts if isinstance(each, click.Option) else [f"<argument {place}>"]
        for word in words:
            yield f"{path} {word}" + (" is a switch" if getattr(each, "is_flag", False) else " takes a value")
            if each.multiple or each.nargs == -1:
                yield f"{path} {word} may be repeated"
            if not each.required:
                yield f"{path} {word} is optional"
            yield from (f"{path} {word} {choice}" for choice in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _flags(command.get_command(context, name), f"{path} {name}")


def _packaging():
    package = importlib.metadata.distribution("kombu-hermes")
    yield from (f"the extra [{extra}]" for extra in package.metadata.get_all("Provides-Extra"))
    yield from (f"the entry point {each.name} in {each.group}" for each in package.entry_points)


if __name__ == "__main__":
    surface = describe(SCHEMES)
    calls = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in surface["calls"].items())
    print(f'{{"calls": {{\n{calls}\n}},\n"facts": {json.dumps(surface["facts"], indent=0)}}}')
