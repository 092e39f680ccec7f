"""The library advises in Python. Whoever writes a jobs file needs the same advice in TOML."""

import re

_IN_A_FILE = {
    r"Give the Orchestrator an `approve` callback or approve='later'": (
        'Set approvals = "ask" under [host]'
    ),
    r"To add one: LocalAgents\(AgentCli\(name, command\)\)": "Add your own under [agents.NAME]",
    r"its full path in an AgentCli": "its full path as the command under [agents.NAME]",
    r"LocalAgents has": "those with an [accounts.NAME.environment] are",
    r"The process port has no such account": "It has no [accounts.NAME.environment]",
    r"Give its models' prices": "Give its models' prices under [prices]",
    r"add it with asks=True": "set asks = true under [agents.NAME]",
    r"\b(network|trust_project|worktree|shared_folder)=True\b": r"\1 = true",
    r"""\baccess=['"]([a-z-]+)['"]""": r'access = "\1"',
    r"\bbudget=\{'(\w+)': '(\w+)'\}": r'budget = { \1 = "\2" }',
    r"such as \{'(\w+)': ('\w+'|\d+)\}": r"such as { \1 = \2 }",
}


def in_file_words(advice: str) -> str:
    """
    >>> in_file_words("Give the job network=True, or budget={'usd': 'unlimited'}.")
    'Give the job network = true, or budget = { usd = "unlimited" }.'
    """
    for python, toml in _IN_A_FILE.items():
        advice = re.sub(python, toml, advice)
    return advice
