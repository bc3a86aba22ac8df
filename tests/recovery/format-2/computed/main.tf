resource "terraform_data" "main" {
  input = "computed"
  provisioner "local-exec" { command = "echo applied >> applies" }
}
output "id" { value = terraform_data.main.output }
variable "key" {}
terraform {
  backend "local" { path = "${var.key}.tfstate" }
}
