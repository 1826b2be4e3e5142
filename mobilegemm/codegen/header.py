"""Which parts of the API a library exports.

The rest is declared only to the library itself, so the linker drops whatever nothing calls.
"""

from mobilegemm.codegen.model.interface import library_interface
from mobilegemm.codegen.naming import HEADER
from mobilegemm.codegen.needs import general_functions
from mobilegemm.codegen.operation import Operation
from mobilegemm.codegen.sources import Sources, render
from mobilegemm.spec.api import parse_api
from mobilegemm.spec.recipe import Options


def _is_exported(paragraph: str, options: Options) -> bool:
    declared = parse_api(paragraph).functions
    return not declared or bool(declared.keys() & general_functions(options))


def _sections(included: tuple[Operation, ...], options: Options) -> tuple[list[str], str]:
    """The public header's sections, and the private declarations."""
    public, private = [render("api/core.h")], list[str]()
    for operation in included:
        section = render(f"api/{operation.api}")
        if options.only_layers is None or operation.optional:
            public.append(section)
            continue
        paragraphs = {text: _is_exported(text, options) for text in section.split("\n\n")}
        public.append("\n\n".join(text for text, exported in paragraphs.items() if exported))
        private += (text for text, exported in paragraphs.items() if not exported)
    return list(filter(None, public)), "\n\n".join(private).replace("MG_API ", "")


def add_headers(sources: Sources, included: tuple[Operation, ...], options: Options) -> None:
    sections, private = _sections(included, options)
    common = HEADER
    if options.models:
        # Kernels see nothing of the models' own section, so a retrained model finds them cached.
        common = "general_api.h"
        sources.add("api/header.h.j2", common, sections=sections)
        library = library_interface(options.models)
        sections.append(render("model/interface.h.j2", library=library, profile=options.profile))
    sources.add("api/header.h.j2", HEADER, sections=sections)
    sources.add("core/private.h.j2", header=common, declarations=private)
