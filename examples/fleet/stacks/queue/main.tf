variable "owner" {
  type = string
}

variable "vpc_id" {
  type = string
}

module "orders" {
  source = "../../modules/component"

  name     = "orders"
  settings = { vpc = var.vpc_id, retention_days = 4, owner = var.owner }
  steps    = ["Creating the queue", "Creating its dead-letter queue"]
}

output "queue_id" {
  value = module.orders.id
}
