//! An instance on the server, which keeps its state and its history.

use std::sync::Arc;

use super::SavedState;
use super::definition::{Filter, Port, Procedure, Role};
use super::operation::{Arguments, CallOperation, CallOutput, SAVED, State, saved};
use crate::client::{Client, ServerReply, unexpected_reply};
use crate::job::{Remote, Results};
use crate::ops::chain::buffers::Start;
use crate::ops::chain::definition::Definition;
use crate::plan::Resident;
use crate::protocol::{self, Label, Payload, ProcedureName, Request, Settings, Slot, Source};
use crate::{Engine, Result, Stage};

/// The bytes of a procedure's arrays.
pub(crate) struct Sizes {
    pub state: u64,
    pub constants: u64,
    /// One frame of all its inputs, and of all its outputs.
    pub frame_in: u64,
    pub frame_out: u64,
}

impl Procedure {
    pub(crate) fn sizes(&self) -> Sizes {
        let bytes = |role| self.ports(role).map(|port| port.model.bytes()).fold(0, u64::saturating_add);
        Sizes {
            state: bytes(Role::State),
            constants: bytes(Role::Constant),
            frame_in: bytes(Role::Input),
            frame_out: bytes(Role::Output),
        }
    }

    fn stages_for_server(
        &self,
        stages: &[Stage],
        frames: usize,
        client: &Client,
    ) -> Result<Vec<protocol::Stage>> {
        let buffer = |Port { role, model, .. }: &Port| {
            let frames = if matches!(role, Role::Input | Role::Output) { frames } else { 1 };
            model.resized(model.len.saturating_mul(frames), Start::Zeros, false)
        };
        let definition =
            Definition { buffers: self.ports.iter().map(buffer).collect(), ..Definition::default() };
        definition.stages_for_server(stages, client)
    }

    pub(super) fn instantiate_on(&self, client: &Client) -> Result<Arc<Resident>> {
        let (mut payload, stages) = (Payload::default(), self.stages_of(1));
        let mut request = match self.filter.as_deref() {
            Some(&Filter::Fir { ref response, response_channels, channels, block }) => Request::Fir {
                handle: 0,
                response: payload.add("", response),
                response_channels,
                channels,
                block,
            },
            Some(&Filter::Biquads { ref sections, channels }) => {
                Request::Biquads { handle: 0, sections: payload.add("", sections), channels }
            }
            None => Request::Procedure(Box::new(self.definition(&stages, client, &mut payload)?)),
        };
        let named = |own| {
            match &mut request {
                Request::Fir { handle, .. } | Request::Biquads { handle, .. } => *handle = own,
                Request::Procedure(procedure) => procedure.handle = own,
                _ => {}
            }
            request
        };
        let made = client.make(named, &payload, 0)?;
        let procedure = ProcedureName::Handle(made.id);
        client.make(|handle| Request::Instantiate { handle, procedure }, &Payload::default(), 0)
    }

    fn definition<'s>(
        &'s self,
        stages: &[Stage],
        client: &Client,
        payload: &mut Payload<'s>,
    ) -> Result<protocol::Procedure> {
        let label = |Port { model, .. }: &Port| Label {
            name: model.name.clone(),
            element: model.element(),
            length: model.scalars(model.len),
        };
        let mut slot = |Port { model, start, .. }: &'s Port| {
            let array = payload.add_bytes(
                "",
                model.element(),
                start.as_ref().map_or(&[][..], |values| values.bytes()),
            );
            Slot {
                name: model.name.clone(),
                element: model.element(),
                length: None,
                from: Some(Source::Array(array)),
                returned: false,
                texture: None,
            }
        };
        Ok(protocol::Procedure {
            handle: 0,
            type_id: self.id.clone(),
            inputs: self.ports(Role::Input).map(label).collect(),
            outputs: self.ports(Role::Output).map(label).collect(),
            state: self.ports(Role::State).map(&mut slot).collect(),
            constants: self.ports(Role::Constant).map(&mut slot).collect(),
            set: Settings::of(&self.settings),
            stages: self.stages_for_server(stages, 1, client)?,
        })
    }
}

/// Without a state, it resets.
pub(super) fn restore(engine: &Engine, instance: &Resident, saved: Option<&SavedState>) -> Result<()> {
    let (client, mut payload) = (engine.client().ok_or_else(unexpected_reply)?, Payload::default());
    let state = saved.map(|saved| payload.add("", saved.to_bytes()));
    client.ask(Request::Restore { instance: instance.id, state }, &payload).map(drop)
}

impl Remote<CallOutput> for CallOperation {
    fn request<'s>(&'s self, client: &Client, payload: &mut Payload<'s>, _: &CallOutput) -> Result<Request> {
        let Arguments { procedure, state, frames, inputs, settings, stages, saves, .. } = &self.arguments;
        let instance = if let State::Server(instance) = state { instance.id } else { 0 };
        if *saves {
            return Ok(Request::Save { instance });
        }
        for (Port { model, .. }, values) in procedure.ports(Role::Input).zip(inputs) {
            payload.add_bytes(&model.name, model.element(), values.bytes());
        }
        let stages =
            stages.as_ref().map(|stages| procedure.stages_for_server(stages, *frames, client)).transpose()?;
        Ok(Request::Call(protocol::Call {
            instance,
            frames: Some(*frames),
            set: Settings::of(settings),
            stages,
        }))
    }

    fn is_awaited(&self) -> bool {
        self.arguments.is_awaited
    }

    fn receive_reply(&mut self, reply: ServerReply, results: &mut Results<CallOutput>) -> Result<()> {
        if !self.arguments.saves {
            return self.chain.definition.receive_reply(reply, results);
        }
        let bytes = reply.array(SAVED)?.bytes().to_vec();
        results.output.convert = Some(Box::new(move |_| saved(bytes)));
        Ok(())
    }
}
