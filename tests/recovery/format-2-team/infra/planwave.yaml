{
 "record": "../record",
 "rollout": {
  "check": [
   "true"
  ],
  "waves": [
   {
    "tags": [
     "other"
    ]
   },
   {
    "tags": [
     "dev"
    ],
    "soak": "87000h"
   },
   {
    "tags": [
     "prod"
    ]
   }
  ]
 },
 "workspaces": [
  {
   "path": "app",
   "name": "dev",
   "workspace": "dev",
   "tags": [
    "dev"
   ]
  },
  {
   "path": "app",
   "name": "prod",
   "workspace": "prod",
   "tags": [
    "prod"
   ]
  },
  {
   "path": "dns",
   "tags": [
    "other"
   ]
  },
  {
   "path": "queue",
   "tags": [
    "other"
   ]
  }
 ]
}
