# The remote MCP setting of a chat front end, here LibreChat's. Others ask for the same URL and header.
mcpServers:
  sandbox:
    type: streamable-http
    url: http://sandboxrun-server.sandboxrun-system:8080/mcp
    headers:
      Authorization: Bearer ${SANDBOXRUN_TOKEN}
    # A call answers within 50 s, with the run's name if it goes on.
    timeout: 60000
