variable "owner" {
  type = string
}

module "deployer" {
  source = "../../modules/component"

  name     = "deployer"
  settings = { may = ["deploy", "read-logs"], owner = var.owner }
  steps    = ["Creating the role", "Attaching policies"]
}

output "role_id" {
  value = module.deployer.id
}
