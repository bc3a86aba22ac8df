resource "terraform_data" "main" { input = "three" }
output "value" { value = terraform_data.main.input }

