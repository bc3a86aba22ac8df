variable "network_id" {}
resource "terraform_data" "main" {
  input = md5(jsonencode(["v1", var.network_id]))
}
output "id" { value = terraform_data.main.output }

