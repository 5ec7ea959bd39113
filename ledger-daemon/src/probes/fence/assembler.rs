//! The few eBPF instructions that the fence needs, as in the kernel's `Documentation/bpf/standardization`.
//!
//! Each function gives a piece of code, and the only jump is the one in [`only_if`], so pieces nest.

pub type Code = Vec<Instruction>;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Instruction {
    opcode: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

/// A call takes its arguments in `R1` to `R5`, spoils those, and answers in `R0`.
#[derive(Clone, Copy)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R6 = 6,
    R7,
    /// The end of the stack.
    Frame = 10,
}

#[derive(Clone, Copy)]
pub enum Width {
    Byte = 0x10,
    Word = 0x00,
    Long = 0x18,
}

/// Each has the opcode of the jump that is taken when the test fails.
#[derive(Clone, Copy)]
pub enum Test {
    Equal = 0x55,
    AtLeast = 0xa5,
}

const FROM_REGISTER: u8 = 0x08;

fn one(opcode: u8, to: Register, from: Register, offset: i16, immediate: i32) -> Code {
    vec![Instruction { opcode, registers: to as u8 | (from as u8) << 4, offset, immediate }]
}

pub fn set(to: Register, value: i32) -> Code {
    one(0xb7, to, Register::R0, 0, value)
}

/// `to = from + more`
pub fn copy(to: Register, from: Register, more: i32) -> Code {
    [one(0xb7 | FROM_REGISTER, to, from, 0, 0), one(0x07, to, Register::R0, 0, more)].concat()
}

pub fn add(to: Register, from: Register) -> Code {
    one(0x07 | FROM_REGISTER, to, from, 0, 0)
}

/// Leaves zero in `to` if it held `value`. It spoils `R2`.
pub fn compare_long(to: Register, value: u64) -> Code {
    use Register::{R0, R2};
    let halves = [one(0x18, R2, R0, 0, value as i32), one(0, R0, R0, 0, (value >> 32) as i32)];
    [halves.concat(), one(0xa7 | FROM_REGISTER, to, R2, 0, 0)].concat()
}

pub fn load(to: Register, width: Width, from: Register, offset: i16) -> Code {
    one(0x61 | width as u8, to, from, offset, 0)
}

pub fn call(helper: i32) -> Code {
    one(0x85, Register::R0, Register::R0, 0, helper)
}

pub fn finish(result: i32) -> Code {
    [set(Register::R0, result), one(0x95, Register::R0, Register::R0, 0, 0)].concat()
}

/// Runs `then` if the register passes the test, and jumps over it otherwise.
pub fn only_if(register: Register, test: Test, value: i32, then: Code) -> Code {
    let over = then.len().try_into().expect("the programs are short");
    [one(test as u8, register, Register::R0, over, value), then].concat()
}
