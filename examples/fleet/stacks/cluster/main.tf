variable "owner" {
  type = string
}

variable "subnets" {
  type = list(string)
}

variable "role_id" {
  type = string
}

variable "nodes" {
  type    = number
  default = 3
}

module "cluster" {
  source = "../../modules/component"

  name     = "cluster"
  settings = { subnets = var.subnets, role = var.role_id, nodes = var.nodes, owner = var.owner }
  steps    = ["Starting the control plane", "Joining ${var.nodes} nodes", "Installing add-ons", "All nodes are ready"]
}

output "cluster_id" {
  value = module.cluster.id
}
