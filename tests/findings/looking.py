"""How these tests look at a result."""


def codes(result):
    return {finding.code for finding in result.findings}


def message(result, code):
    """Of the one finding with that code."""
    found = [finding.message for finding in result.findings if finding.code == code]
    assert len(found) == 1, f"{code} is not once among {result.findings}"
    return found[0]
