resource "terraform_data" "main" {
  input = "dns"
  provisioner "local-exec" { command = "echo applied >> applies" }
}
output "id" { value = terraform_data.main.output }
variable "region" {}
output "region" { value = var.region }
