"""From a fleet file to its workspaces: their sources, the selection and the edges between them."""
