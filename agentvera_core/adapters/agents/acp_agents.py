"""The ACP agents that the tests run. Each entry holds only what its agent was seen to do."""

from .cli import AgentCli
from .footprint import (
    CACHE_HOME,
    CONFIG_HOME,
    DATA_HOME,
    PROVIDER_VARIABLES,
    STATE_HOME,
    Footprint,
    under,
)
from .quirks import Quirks

_CONTENT = "content.*.content.text"

_CLINE_HOME = "${CLINE_DIR:-~/.cline}"
_CLINE = AgentCli(
    "cline",
    "cline --acp",
    install="npm install -g cline",
    login="cline auth",
    footprint=Footprint(
        variables=("CLINE_*", *PROVIDER_VARIABLES),
        state=(f"{_CLINE_HOME}/", "${CLINE_DATA_DIR}"),
        settings=(f"{_CLINE_HOME}/data/settings/global-settings.json", "~/Documents/Cline"),
        obeyed=under(_CLINE_HOME, "hooks plugins data/settings/cline_mcp_settings.json"),
        masked=(".cline", ".clinerules/hooks"),
    ),
    quirks=Quirks(
        subagent_tools=("spawn_agent", "ux_verifier"),
        lacks="mcp",  # it takes the server, and offers the model none of its tools
        command=("rawInput.commands.*", "rawInput.commands"),
        output=("rawOutput.*.result", "rawOutput.result"),
        success=("rawOutput.*.success", "rawOutput.success"),
        patch_tool="apply_patch",
    ),
)

_COPILOT_HOME = "${COPILOT_HOME:-~/.copilot}"
_COPILOT = AgentCli(
    "copilot",
    "copilot --acp",
    install="npm install -g @github/copilot",
    login="copilot login",
    footprint=Footprint(
        variables=("COPILOT_*", "GH_HOST"),
        state=(f"{_COPILOT_HOME}/", f"{CACHE_HOME}/copilot/"),
        settings=under(_COPILOT_HOME, "settings.json copilot-instructions.md skills agents"),
        obeyed=under(_COPILOT_HOME, "hooks extensions mcp-config.json lsp-config.json"),
        masked=(
            *(".claude", ".mcp.json"),
            *under(".github", "hooks extensions copilot mcp.json lsp.json"),
        ),
    ),
    quirks=Quirks(
        restricted="COPILOT_ALLOW_ALL=false",
        unattended="--no-ask-user",
        supervised="--excluded-tools=task,read_agent,write_agent,list_agents",
        output="rawOutput.content",
        exit_code="rawOutput.contents.*.exitCode",
        helper_name="agentvera-agents-{tool}",
        noise=r"\n?<shellId: \S+ completed with exit code -?\d+>",
        notice=r"(Info|Warning): \S",
        error=r"Error: \S",
        tokens="usage.totalTokens",
        tokens_per="turn",
    ),
)

_FAST_AGENT_HOME = "${FAST_AGENT_HOME:-~/.fast-agent}"
_FAST_AGENT = AgentCli(
    "fast-agent",
    "fast-agent-acp --shell",
    install="uv tool install fast-agent-mcp",
    footprint=Footprint(
        variables=("FAST_AGENT_*", "GENERIC_*", *PROVIDER_VARIABLES),
        state=f"{_FAST_AGENT_HOME}/",
        obeyed=under(_FAST_AGENT_HOME, "fast-agent.yaml agent-cards tool-cards plugins"),
        masked=(
            *(".fast-agent", "fast-agent.yaml", "fast-agent.config.yaml", "fastagent.config.yaml"),
            *("fast-agent.secrets.yaml", "fastagent.secrets.yaml"),
        ),
    ),
    quirks=Quirks(
        local=f"FAST_AGENT_HOME={_FAST_AGENT_HOME}",  # or it keeps its state in the job's folder
        restricted="SHELL=/bin/bash",
        supervised="--no-subagents",
        model="--model {model}",
        # Of a command it tells only that one is pending.
        lacks=("asking", "exit_codes", "switch_model", "tool_calls"),
        error="I hit an internal error while calling the model",  # which it calls a refusal
        retry_logged=r"(?<=^▲ )Provider Error: .*",
    ),
)

_GROK_HOME = "${GROK_HOME:-~/.grok}"
_GROK = AgentCli(
    "grok",
    "grok agent --no-leader stdio",  # a shared leader would run its commands outside the sandbox
    install="npm install -g @xai-official/grok",
    login="grok login",
    footprint=Footprint(
        variables=("GROK_*", "XAI_*"),
        state=f"{_GROK_HOME}/",
        settings=under(_GROK_HOME, "bin config.toml AGENTS.md rules skills agents"),
        obeyed=under(_GROK_HOME, "hooks plugins"),
        masked=(".grok", ".claude", ".cursor", ".mcp.json", ".envrc"),
        instructions="AGENTS.md",
    ),
    quirks=Quirks(
        unattended="GROK_ASK_USER_QUESTION=0",
        supervised="GROK_SUBAGENTS=0 GROK_WORKFLOWS=0",
        restricted_settings={"config.toml": {"permission": {"ask": ["Bash", "Edit"]}}},
        lacks="asking",
        output=(_CONTENT, "rawOutput.output.OkayOutput"),
        exit_code="rawOutput.exit_code",
        retry_reason="update.reason",
        tokens=[
            f"update.usage.{kind}_tokens"
            for kind in ("input", "output", "cache_read_input", "cache_creation_input")
        ],
    ),
)

_KILO = AgentCli(
    "kilo",
    "kilo acp",
    protocol="opencode",
    install="npm install -g @kilocode/cli",
    login="kilo auth login",
    footprint=Footprint(
        variables=("KILO_*", *PROVIDER_VARIABLES),
        state=(
            *(f"{base}/kilo/" for base in (DATA_HOME, STATE_HOME, CACHE_HOME)),
            f"{STATE_HOME}/kilo-sandbox-policy/",
        ),
        public=f"{DATA_HOME}/kilo/tool-output/",
        settings=("${KILO_CONFIG}", "${KILO_CONFIG_DIR}"),
        rewritten=(f"{CONFIG_HOME}/kilo/", f"{CONFIG_HOME}/kilo/*.json*"),
        masked=(
            *(".kilo", ".kilocode", "kilo.json", "kilo.jsonc"),
            *(".opencode", "opencode.json", "opencode.jsonc"),
        ),
        instructions="AGENTS.md",
        uses_shell=True,
    ),
    quirks=Quirks(fork="kilo", subagent_tools=("board_post", "board_read")),
)

_KIMI_HOME = "${KIMI_CODE_HOME:-~/.kimi-code}"
_KIMI = AgentCli(
    "kimi",
    "kimi acp",
    install="npm install -g @moonshot-ai/kimi-code",
    login="kimi login",
    footprint=Footprint(
        variables=("KIMI_*", "MOONSHOT_*"),
        state=f"{_KIMI_HOME}/",
        settings=under(_KIMI_HOME, "config.toml AGENTS.md skills agents"),
        obeyed=under(_KIMI_HOME, "mcp.json plugins"),
        masked=(".kimi-code", ".mcp.json"),
    ),
    quirks=Quirks(
        unattended="KIMI_CODE_TOOLS_DISABLED+=AskUserQuestion,EnterPlanMode,ExitPlanMode",
        supervised="KIMI_CODE_TOOLS_DISABLED+=Agent,AgentSwarm,CronCreate,CreateGoal",
        restricted_settings={
            "config.toml": {
                "permission": {
                    "rules": [{"decision": "ask", "pattern": t} for t in ("Write", "Edit", "Bash")]
                }
            }
        },
        lacks="asking",
        command_asked="content.0.content.text",
        output="rawOutput",
        success="status",
        noise=r"(?s)\n\n<system-reminder>\n.{0,2000}</system-reminder>\s*\Z",
        retry=r"\s*Model request failed; retrying",
    ),
)

_NANOCODER = AgentCli(
    "nanocoder",
    "nanocoder --acp",
    install="npm install -g @nanocollective/nanocoder",
    login="nanocoder",
    footprint=Footprint(
        variables=("NANOCODER_*", *PROVIDER_VARIABLES),
        state=(f"{DATA_HOME}/nanocoder/", f"{STATE_HOME}/nanocoder/", "${NANOCODER_DATA_DIR}"),
        # It saves the choice of a model as the user's default.
        rewritten=(f"{CONFIG_HOME}/nanocoder/", "${NANOCODER_CONFIG_DIR}"),
        masked=(
            *under(".nanocoder", "agents commands skills tools"),
            "agents.config.json",
            ".mcp.json",
            ".env",
        ),
    ),
    quirks=Quirks(
        # It saves a conversation only when a turn ends, and it ignores the client's MCP servers.
        lacks=("asking", "mcp", "resume"),
        exit_code=r"rawOutput~\AEXIT_CODE: (\d+)",
        tokens="usage.totalTokens",
        tokens_per="turn",
    ),
)

_OPENHANDS_HOME = "${OPENHANDS_PERSISTENCE_DIR:-~/.openhands}"
_OPENHANDS = AgentCli(
    "openhands",
    "openhands acp",
    install="uv tool install openhands --python 3.12",
    login="openhands",
    footprint=Footprint(
        variables=("OPENHANDS_*", "LLM_*", "LITELLM_*", *PROVIDER_VARIABLES),
        state=f"{_OPENHANDS_HOME}/",
        settings=under(_OPENHANDS_HOME, "agent_settings.json skills"),
        obeyed=under(_OPENHANDS_HOME, "hooks.json mcp.json"),
        masked=(".openhands", ".env"),
    ),
    quirks=Quirks(
        subagent_tools=("TaskAction", "DelegateAction"),
        # It declares MCP over HTTP, and then rejects the protocol's list of headers. It accepts a
        # model, and goes on with that of its settings.
        lacks=("command_interrupt", "mcp_after_resume", "mcp_over_http", "switch_model"),
        tool_name=("rawOutput.tool_name", "rawInput.kind"),  # its titles are the model's text
        output="rawOutput.observation.content.*.text",
        exit_code="rawOutput.observation.exit_code",
        helper_name="{tool}",
        any_mcp_tool="MCPToolAction",
        confirmation="Confirm Agent Actions",
        noise=r"\A\[Tool '\w+' executed\.\]\n",
        retry_logged=r"litellm\.\w+(?=:.* retry_mixin\.py)",
        tokens=("_meta.field_meta.*.input_tokens", "_meta.field_meta.*.output_tokens"),
        tokens_per="session",
        usd="_meta.field_meta.*.cost",
    ),
)

_PI_HOME = "${PI_CODING_AGENT_DIR:-~/.pi/agent}"
_PI = AgentCli(
    "pi",
    "pi-acp",
    install="npm install -g @earendil-works/pi-coding-agent pi-acp",
    login="pi",
    footprint=Footprint(
        variables=("PI_*", *PROVIDER_VARIABLES),
        state=(f"{_PI_HOME}/", "~/.pi/pi-acp/"),
        settings=under(_PI_HOME, "bin npm git AGENTS.md skills prompts"),
        obeyed=under(_PI_HOME, "settings.json models.json extensions"),
        masked=".pi",
    ),
    quirks=Quirks(
        lacks=("asking", "mcp"),
        output_pieces="_meta.terminal_output.data",
        notice=r"Retry finished, resuming\.$|pi v\d[\d.]+\n",
        retry=r"Retrying( \(attempt \d+/\d+, waiting \d+s\))?\.\.\.$",
    ),
)

_QWEN_HOME = "${QWEN_HOME:-~/.qwen}"
_QWEN = AgentCli(
    "qwen",
    "qwen --acp",
    install="npm install -g @qwen-code/qwen-code",
    login="qwen",
    footprint=Footprint(
        variables=("QWEN_*", *PROVIDER_VARIABLES),
        state=f"{_QWEN_HOME}/",
        settings=under(_QWEN_HOME, "settings.json .env QWEN.md agents commands"),
        masked=(".qwen", ".mcp.json", ".env"),
        uses_shell=True,
        hook_mark="QWEN_PROJECT_DIR",
    ),
    quirks=Quirks(
        restricted="--approval-mode=default",
        # Its own file tools can reach its login, so they must ask whatever the user has allowed.
        restricted_settings={
            "settings.json": {
                "permissions": {"allow": None},
                "tools": {"allowed": None},
                "context": {"includeDirectories": None},
            }
        },
        offline="--exclude-tools=web_fetch,web_search",
        # It retries for 40 minutes, and only the log of its provider's client tells of that.
        unattended="--exclude-tools=ask_user_question,enter_plan_mode,exit_plan_mode"
        " OPENAI_LOG=info",
        retry_logged=r"(failed with status \d+|connection (failed|timed out))(?=.* - retrying)",
        supervised="--exclude-tools=agent,list_agents,send_message,cron_create,loop_wakeup,workflow",
        lacks="asking",  # it runs what it takes for harmless, such as `ls`
        tool_name="_meta.toolName",
        output="rawOutput.output",
        exit_code="rawOutput.exitCode",
        noise=r"\nProcess Group PGID: \d+",
        tokens="update._meta.usage.totalTokens",
    ),
)

_VIBE_HOME = "${VIBE_HOME:-~/.vibe}"
_VIBE = AgentCli(
    "vibe",
    "vibe-acp",
    install="uv tool install mistral-vibe",
    login="vibe --setup",
    footprint=Footprint(
        variables=("VIBE_*", "MISTRAL_*"),
        state=(f"{_VIBE_HOME}/", f"{_VIBE_HOME}/logs/"),
        settings=under(_VIBE_HOME, "config.toml AGENTS.md skills prompts"),
        obeyed=under(_VIBE_HOME, ".env hooks.toml tools agents plugins"),
        movable_home=_VIBE_HOME,  # it saves the choice of a model as the user's default
        masked=".vibe",
        instructions="AGENTS.md",
    ),
    quirks=Quirks(
        restricted="VIBE_DEFAULT_AGENT=ask VIBE_BYPASS_TOOL_PERMISSIONS=false",
        supervised="VIBE_ENABLE_SUBAGENTS=false 'VIBE_DISABLED_TOOLS=[\"cron\"]'",
        # Loading a session carries on with its last turn, unseen, and hangs if that has to ask.
        # It does not count the requests that call its tools through code.
        lacks=("all_tokens", "asking", "exit_codes", "resume"),
        tool_name="_meta.tool_name",
        output=("rawOutput.content.*.text", _CONTENT),
        helper_name=r"mcp_agentvera_agents\.{tool}",
        retry_reason="detail",
        tokens="update._meta.totalTokens",
        tokens_per="session",
    ),
)

ACP_AGENTS = (
    *(_CLINE, _COPILOT, _FAST_AGENT, _GROK, _KILO),
    *(_KIMI, _NANOCODER, _OPENHANDS, _PI, _QWEN, _VIBE),
)
