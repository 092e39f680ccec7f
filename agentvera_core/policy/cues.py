"""The words that the rater listens for."""

HARD = {
    "open-ended diagnosis": "investigat*, root cause, intermittent*, deadlock*, race condition*",
    "design": "design, redesign*, architectur*, rewrite, concevoir, refonte",
}
SIMPLE = {
    "mechanical edit": "typo*, spelling, renam*, bump, reformat*, coquille*, renomm*",
}
