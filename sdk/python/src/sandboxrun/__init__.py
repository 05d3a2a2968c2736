"""Runs an AI agent's code once, in a Kubernetes pod of its own."""

from .asynchronous import AsyncSandbox
from .command import Completed
from .errors import NoWorkspace, PullConflict, SandboxError, ToolError, WorkspaceWarning
from .files import Entry, Files
from .folder.pull import Pulled
from .folder.push import Pushed
from .input_files import Content
from .result import CodeError, Display, OutputFile, Result, Table, Variables
from .sandbox import Sandbox, run
from .search import Match, Matches, SearchNote
from .spec import Options
from .tools.mcp_client import mcp_tools
from .tools.prompt import describe_tools
from .tools.tool import Tools
from .workspace import Workspace

__all__ = [
    "AsyncSandbox",
    "CodeError",
    "Completed",
    "Content",
    "Display",
    "Entry",
    "Files",
    "Match",
    "Matches",
    "NoWorkspace",
    "Options",
    "OutputFile",
    "PullConflict",
    "Pulled",
    "Pushed",
    "Result",
    "Sandbox",
    "SandboxError",
    "SearchNote",
    "Table",
    "ToolError",
    "Tools",
    "Variables",
    "Workspace",
    "WorkspaceWarning",
    "describe_tools",
    "mcp_tools",
    "run",
]
