"""An inspection at a glance: what differs from the advice and its fix, then the stack."""

from collections.abc import Iterator, Mapping
from typing import Any

from storbench.base.units import format_size, plural
from storbench.qualification.inspection import AdvisedSetting, Inspection
from storbench.views.document import Document, DocumentBlock, Paragraph, Table

_AFTERWARDS = (
    "iSCSI settings take effect at the next login, and multipath's after `multipathd reconfigure`. "
    "The values found are those negotiated, so a lower one may be the target's choice."
)
_NO_DAEMON = (
    "multipathd did not answer, so the multipath settings that show as unknown were not checked. "
    "Start it: without it, a path that fails is never used again."
)


def document(inspection: Inspection) -> Document:
    stack = Table(["", ""], list(_stack_rows(inspection.storage)), labels=2)
    advice = _advice(inspection) if inspection.settings else ()
    return [*advice, Paragraph(f"{inspection.path} is on:", "title"), stack]


def _advice(inspection: Inspection) -> Iterator[DocumentBlock]:
    differences, whose = inspection.differences, f"the advice for {inspection.product}"
    if differences:
        yield Paragraph(f"{plural(len(differences), 'difference')} from {whose}", "answer", "bad")
    else:
        yield Paragraph(f"No difference from {whose}", "answer", "good")
    rows = [_cells(each) for each in sorted(inspection.settings, key=lambda s: not s.differs)]
    yield Table(["setting", "found", "advised", ""], rows, labels=3, remarks=True)
    found = {each.name: each.found for each in inspection.settings}
    if found.get("multipath") != "not in use" and found.get("failback") is None:
        yield Paragraph(_NO_DAEMON, "note")
    if differences:
        yield Paragraph("To fix:", "title")
        for each in differences:
            yield Paragraph(each.fix, "command" if each.fix.startswith("iscsiadm") else "note")
        yield Paragraph(_AFTERWARDS, "note")


def _cells(setting: AdvisedSetting) -> list[str]:
    if not setting.applies:
        outcome = "not applicable"
    elif setting.differs:
        outcome = "differs"
    else:
        outcome = "ok" if setting.found else ""
    name = setting.name.rpartition(".")[2]  # its fix has the whole of an iSCSI setting's name
    return [name, setting.found or "unknown", setting.advised, outcome]


def _stack_rows(storage: Mapping[str, Any]) -> Iterator[list[str]]:
    for name, value in storage.items():
        if name == "mount_options":
            yield ["mount options", value.replace(",", ", ")]
        elif name != "devices":
            yield [name.replace("_", " "), str(value)]
    for device in storage["devices"]:
        yield ["device", f"{device['name']}, {format_size(device['size'])}"]
        for name, value in {**device, **device["queue"]}.items():
            if name == "multipath_paths":
                yield ["  paths", ", ".join(f"{path['name']} ({path['state']})" for path in value)]
            elif name not in ("name", "size", "queue"):
                yield [f"  {name}", ", ".join(value) if isinstance(value, list) else str(value)]
