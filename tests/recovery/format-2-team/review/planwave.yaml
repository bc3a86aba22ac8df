{
 "workspaces": [
  {
   "name": "network",
   "path": "network"
  },
  {
   "name": "app",
   "path": "app",
   "inputs": {
    "network_id": "network.id"
   }
  }
 ]
}