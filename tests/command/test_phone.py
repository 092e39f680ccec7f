"""Telegram, set up by the jobs file alone."""

from agentvera_core.testing import script
from tests.adapters.notify.chat import ME, STRANGER
from tests.adapters.notify.support import CHAT, KEY, TOKEN
from tests.command.support import BLOCKED, logs, until


def test_only_who_may_answer_is_heard_and_no_agent_gets_the_token(desk, chat, monkeypatch):
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", TOKEN)
    top = f"""
        host = {{variables = ["*"], approvals = "deny"}}
        [alerts.telegram]
        chat_id = {CHAT}
        answer_from = [{ME}]
        base_url = "{chat.url}"
    """
    asks = script({"shell": "echo allowed >> log"}, {"say": "Finished without it."})
    desk.write({"prompt": BLOCKED}, {"prompt": asks, "access": "workspace"}, top=top)
    host = desk.start()
    alert = until(lambda: next((m for m in chat.messages if "no password" in m["text"]), None))
    chat.reply(alert, logs("stranger"), STRANGER)
    chat.reply(alert, logs("me", {"shell": "env > variables"}))
    assert host.wait() == 0, desk.printed
    assert desk.log == ["me"]
    assert "HOME=" in (variables := (desk.folder / "variables").read_text())
    assert KEY not in variables
    assert "each one will be denied" in desk.printed
