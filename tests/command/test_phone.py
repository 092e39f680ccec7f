"""Telegram, set up by the jobs file alone."""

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
    desk.write({"prompt": BLOCKED, "access": "workspace"}, top=top)
    assert "each one would be denied" in desk.run(code=2)  # the phone does not undo "deny"

    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", TOKEN)  # that run took it out
    desk.write({"prompt": BLOCKED}, top=top)
    host = desk.start()
    desk.agent_once("a1", lambda agent: agent.attention)
    alert = until(lambda: next((m for m in chat.messages if "no password" in m["text"]), None))
    chat.reply(alert, logs("stranger"), STRANGER)
    chat.reply(alert, logs("me", {"shell": "env > variables"}))
    assert host.wait() == 0, desk.printed
    assert desk.log == ["me"]
    assert "HOME=" in (variables := (desk.folder / "variables").read_text())
    assert KEY not in variables
